version: 1
name: leader-false-receipts
description: The leader gives publishers receipts for the wrong offsets.
steps:
  - {do: pin-leader}
  - {do: compromise, on: leader, with: false-receipts}
  - {do: await, until: fired}
  - {do: await, until: progress, count: 20}
