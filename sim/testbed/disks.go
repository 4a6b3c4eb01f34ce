package testbed

// Files returns, by path, a copy of every file on the disk of the broker in a slot, synced or not.
func (c *Cluster) Files(slot int) map[string][]byte {
	c.t.Helper()
	files, err := c.server(slot).Files()
	c.check(err)
	return files
}
