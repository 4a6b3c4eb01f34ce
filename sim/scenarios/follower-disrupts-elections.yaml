version: 1
name: follower-disrupts-elections
description: A follower deposes every leader with newer terms, and is replaced.
steps:
  - {do: compromise, on: follower, with: disrupt-elections}
  - {do: await, until: fired}
  - {do: await, until: progress}
  - {do: await, until: deleted}
