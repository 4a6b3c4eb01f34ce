version: 1
name: follower-poses-as-leader
description: A follower claims an election that it never won, and is replaced.
steps:
  - {do: compromise, on: follower, with: pose-as-leader}
  - {do: await, until: fired}
  - {do: await, until: progress}
  - {do: await, until: deleted}
