package annotation

// DefaultInstallation is the name of an installation without -name.
const DefaultInstallation = "portico"

// ExposeKeysOf returns where an installation reads Expose from, without -expose-annotation-key.
func ExposeKeysOf(installation string) []string {
	if installation == DefaultInstallation {
		return DefaultExposeKeys
	}
	return []string{Expose.In(installation)}
}

// AsksToBeExposed reports whether the annotations ask for any port, even with an invalid value.
func (c *Config) AsksToBeExposed() bool {
	e := c.Expose
	return e.NodePort || e.SNI || e.Tunneling || len(e.Chosen)+len(e.Auto)+len(c.ExposePods) > 0 || c.Invalid(Expose) || c.Invalid(ExposePods)
}
