version: 1
name: leader-withholds
description: The leader orders requests but signs nothing.
steps:
  - {do: compromise, on: leader, with: withhold}
  - {do: await, until: fired}
  - {do: await, until: progress, count: 20}
