# What an operator of the cloud of .ci/guests-lab would add to the example's module block.
module "tocsin" {
  placement       = "soft-anti-affinity"
  allow_same_host = true
  service_cidrs   = ["192.0.2.1/32"]
  cloud_api_ports = [21000, 21001, 21003, 21004]

  # The test asks for each refresh. Emulated guests are slow, and one that reboots is to be waited for.
  schedule = { interval = "0s" }
  timeouts = { election = "3s", stall = "1m", dead = "10m", boot = "20m" }
}
