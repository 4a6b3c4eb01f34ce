version: 1
name: leader-freezes
description: The leader falls silent with its connections open, as under SIGSTOP, and is replaced.
steps:
  - {do: compromise, on: leader, with: silent}
  - {do: await, until: fired}
  - {do: freeze, on: culprits}
  - {do: await, until: progress}
  - {do: await, until: deleted}
