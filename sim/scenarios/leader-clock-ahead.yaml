version: 1
name: leader-clock-ahead
description: The leader's clock jumps an hour ahead.
steps:
  - {do: pin-leader}
  - {do: compromise, on: leader, with: clock-ahead}
  - {do: await, until: fired}
  - {do: await, until: progress}
  - {do: await, until: deleted}
