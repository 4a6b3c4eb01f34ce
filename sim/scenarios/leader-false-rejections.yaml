version: 1
name: leader-false-rejections
description: The leader signs rejections of valid requests.
steps:
  - {do: pin-leader}
  - {do: compromise, on: leader, with: false-rejections}
  - {do: await, until: fired}
  - {do: await, until: progress, count: 20}
