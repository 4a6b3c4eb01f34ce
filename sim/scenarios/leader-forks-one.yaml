version: 1
name: leader-forks-one
description: The leader forks one follower and keeps a quorum of the rest, and is replaced.
steps:
  - {do: pin-leader}
  - {do: compromise, on: leader, with: fork-one}
  - {do: await, until: fired}
  - {do: await, until: progress}
  - {do: await, until: deleted}
