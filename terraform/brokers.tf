# What outlasts the brokers. Their servers and ports are the refresher's.

resource "openstack_networking_floatingip_v2" "slot" {
  count       = var.brokers
  pool        = var.external_network
  description = "${var.name} slot ${count.index + 1}"

  lifecycle {
    # The refresher moves it; and a new pool would release an address that clients know.
    ignore_changes = [port_id, fixed_ip, pool]
  }
}

resource "openstack_compute_servergroup_v2" "brokers" {
  name     = "${var.name}-brokers"
  policies = [var.placement]
}
