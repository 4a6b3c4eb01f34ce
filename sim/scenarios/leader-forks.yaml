version: 1
name: leader-forks
description: The leader gives each follower another history, and is replaced.
steps:
  - {do: pin-leader}
  - {do: compromise, on: leader, with: fork}
  - {do: await, until: fired}
  - {do: await, until: progress}
  - {do: await, until: deleted}
