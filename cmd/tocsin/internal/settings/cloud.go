package settings

import (
	"errors"

	"github.com/tocsin/tocsin/refresh/cloud"
	"github.com/tocsin/tocsin/refresh/local"
	"github.com/tocsin/tocsin/refresh/openstack"
	"github.com/tocsin/tocsin/signing"
)

// Cloud is the section that says where brokers run. Exactly one field is set.
type Cloud struct {
	Local     *local.Config     `yaml:"local"`
	OpenStack *openstack.Config `yaml:"openstack"`
}

func (c Cloud) validate() error {
	if (c.Local == nil) == (c.OpenStack == nil) {
		return errors.New(`the setting "cloud" needs exactly one of "local" and "openstack"`)
	}
	return nil
}

func (c Cloud) paths() []*string {
	if c.Local != nil {
		return []*string{&c.Local.Dir}
	}
	return []*string{&c.OpenStack.CloudsFile}
}

func (c Cloud) open(cluster *signing.Cluster) (cloud.Cloud, error) {
	if c.Local != nil {
		return local.New(*c.Local)
	}
	return openstack.New(*c.OpenStack, cluster)
}
