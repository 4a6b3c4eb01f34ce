package openstack

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack/config/clouds"
	"go.yaml.in/yaml/v3"
)

type credentials struct {
	auth     gophercloud.AuthOptions
	endpoint gophercloud.EndpointOpts
	tls      *tls.Config
}

func readCredentials(config Config) (*credentials, error) {
	source, options, err := credentialSource(config)
	if err != nil {
		return nil, err
	}
	auth, endpoint, tlsConfig, err := parseClouds(options)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", source, err)
	}
	if auth.IdentityEndpoint == "" {
		return nil, fmt.Errorf("%s: there is no auth_url", source)
	}
	if auth.ApplicationCredentialSecret != "" {
		// It has its project built in, and Keystone refuses a login that names one.
		auth.Scope, auth.TenantID, auth.TenantName = nil, "", ""
	} else if auth.Password == "" {
		return nil, fmt.Errorf("%s: a password or an application credential is required, since a token would expire", source)
	}
	auth.TokenID, auth.AllowReauth = "", true
	return &credentials{auth, endpoint, tlsConfig}, nil
}

func parseClouds(options []clouds.ParseOption) (auth gophercloud.AuthOptions, endpoint gophercloud.EndpointOpts, tlsConfig *tls.Config, err error) {
	// Gophercloud 2.16 follows a nil pointer if the entry lacks that section.
	defer func() {
		if recover() != nil {
			err = errors.New(`the cloud's entry has no "auth" section`)
		}
	}()
	auth, endpoint, tlsConfig, err = clouds.Parse(options...)
	if errors.Is(err, io.EOF) {
		err = errors.New("the file, or the secure.yaml beside it, is empty")
	}
	return auth, endpoint, tlsConfig, err
}

func credentialSource(config Config) (description string, options []clouds.ParseOption, err error) {
	if name := cmp.Or(config.Cloud, os.Getenv("OS_CLOUD")); name != "" {
		options = append(options, clouds.WithCloudName(name))
		if config.CloudsFile != "" {
			// Gophercloud would call a file that it may not read a missing one.
			if _, err := os.ReadFile(config.CloudsFile); err != nil {
				return "", nil, err
			}
			options = append(options, clouds.WithLocations(config.CloudsFile))
		}
		return cmp.Or(config.CloudsFile, "clouds.yaml"), options, nil
	}
	if config.CloudsFile != "" {
		return "", nil, errors.New("clouds_file is set, so cloud or OS_CLOUD must name one of its entries")
	}
	if os.Getenv("OS_AUTH_URL") == "" {
		return "", nil, errors.New("no credentials: name an entry of clouds.yaml in cloud or OS_CLOUD, or set OS_AUTH_URL and the other OS_* variables")
	}
	const name = "environment"
	text, err := yaml.Marshal(clouds.Clouds{Clouds: map[string]clouds.Cloud{name: cloudFromEnvironment()}})
	return "the OS_* variables", []clouds.ParseOption{clouds.WithCloudName(name), clouds.WithCloudsYAML(bytes.NewReader(text))}, err
}

// cloudFromEnvironment reads the variables of an openrc file. Gophercloud's own
// reader knows neither the user's nor the project's domain, which Horizon sets.
func cloudFromEnvironment() clouds.Cloud {
	return clouds.Cloud{
		CACertFile:     os.Getenv("OS_CACERT"),
		ClientCertFile: os.Getenv("OS_CERT"),
		ClientKeyFile:  os.Getenv("OS_KEY"),
		AuthInfo: &clouds.AuthInfo{
			AuthURL:                     os.Getenv("OS_AUTH_URL"),
			Username:                    os.Getenv("OS_USERNAME"),
			UserID:                      os.Getenv("OS_USER_ID"),
			Password:                    os.Getenv("OS_PASSWORD"),
			ProjectID:                   cmp.Or(os.Getenv("OS_PROJECT_ID"), os.Getenv("OS_TENANT_ID")),
			ProjectName:                 cmp.Or(os.Getenv("OS_PROJECT_NAME"), os.Getenv("OS_TENANT_NAME")),
			UserDomainID:                os.Getenv("OS_USER_DOMAIN_ID"),
			UserDomainName:              os.Getenv("OS_USER_DOMAIN_NAME"),
			ProjectDomainID:             os.Getenv("OS_PROJECT_DOMAIN_ID"),
			ProjectDomainName:           os.Getenv("OS_PROJECT_DOMAIN_NAME"),
			DomainID:                    os.Getenv("OS_DOMAIN_ID"),
			DomainName:                  os.Getenv("OS_DOMAIN_NAME"),
			ApplicationCredentialID:     os.Getenv("OS_APPLICATION_CREDENTIAL_ID"),
			ApplicationCredentialName:   os.Getenv("OS_APPLICATION_CREDENTIAL_NAME"),
			ApplicationCredentialSecret: os.Getenv("OS_APPLICATION_CREDENTIAL_SECRET"),
		},
	}
}
