external_network = "public"
flavor           = "small"
images           = ["image-a", "image-b"]
dns_nameservers  = ["192.0.2.1"]
client_cidrs     = ["192.0.2.1/32", "192.0.2.2/32"]
operator_cidrs   = ["192.0.2.1/32"]
