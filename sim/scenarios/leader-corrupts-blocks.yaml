version: 1
name: leader-corrupts-blocks
description: The leader alters notifications in its blocks, and is replaced.
steps:
  - {do: pin-leader}
  - {do: compromise, on: leader, with: corrupt-blocks}
  - {do: await, until: fired}
  - {do: await, until: progress}
  - {do: await, until: deleted}
