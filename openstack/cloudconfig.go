package openstack

import (
	"cmp"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"
)

// A cloudConfig is one cloud's settings, laid over each other as the openstack client does it: the
// profile, clouds.yaml, secure.yaml, the region's values, and the OS_* variables.
type cloudConfig struct {
	// top has the keys beside "auth", and auth those under it.
	top, auth map[string]setting
	region    string
	insecure  bool
	// err is the first fault in a setting that was asked for. Faults in the others do no harm.
	err error
}

func newCloudConfig() *cloudConfig {
	return &cloudConfig{top: map[string]setting{}, auth: map[string]setting{}}
}

func (c *cloudConfig) fail(err error) { c.err = cmp.Or(c.err, err) }

// clientVariables are the keys that the client also takes from OS_KEY, with or without a named cloud.
var clientVariables = strings.Fields(`auth_type auth_url identity_api_version interface cacert cert key
	username user_id password token application_credential_id application_credential_name application_credential_secret
	project_id project_name domain_id domain_name system_scope trust_id endpoint service_provider
	user_domain_id user_domain_name project_domain_id project_domain_name
	default_domain default_domain_id default_domain_name`)

func variable(key string) setting {
	name := "OS_" + strings.ToUpper(key)
	return setting{key: name, node: &yaml.Node{Kind: yaml.ScalarNode, Style: yaml.DoubleQuotedStyle, Value: os.Getenv(name)}}
}

// readCloudConfig reads only variables if name is empty.
func readCloudConfig(name string) (*cloudConfig, error) {
	c := newCloudConfig()
	if name != "" {
		if err := c.addFiles(name); err != nil {
			return nil, err
		}
	}
	c.chooseRegion()
	for _, key := range clientVariables {
		value := variable(key)
		if key == "project_id" || key == "project_name" {
			value = firstSet(value, variable(olderKeys[key]))
		}
		if value.isSet() {
			c.top[key] = value
		}
	}
	return c, c.err
}

func firstSet(settings ...setting) setting {
	if i := slices.IndexFunc(settings, setting.isSet); i >= 0 {
		return settings[i]
	}
	return setting{}
}

func (c *cloudConfig) addFiles(name string) error {
	clouds, cloudsErr := readFirst(os.Getenv("OS_CLIENT_CONFIG_FILE"), "clouds")
	secure, secureErr := readFirst(os.Getenv("OS_CLIENT_SECURE_FILE"), "secure")
	if err := cmp.Or(cloudsErr, secureErr); err != nil {
		return err
	}
	found := false
	for _, file := range []setting{clouds, secure} {
		cloud, err := file.find("clouds", name)
		c.fail(err)
		c.overlay(cloud)
		found = found || cloud.node != nil
	}
	switch {
	case found || c.err != nil:
		return c.addProfile()
	case clouds.file != "":
		return fmt.Errorf("not found under \"clouds\" in %s", clouds.file)
	}
	return fmt.Errorf("there is no readable clouds.yaml at OS_CLIENT_CONFIG_FILE, or in %s", strings.Join(configDirs(), ", "))
}

// overlay replaces each key that the mapping has, except that it merges "auth".
func (c *cloudConfig) overlay(mapping setting) {
	entries, err := mapping.entries()
	c.fail(err)
	for _, entry := range entries {
		c.top[underscored(entry.key)] = entry
		if entry.key != "auth" {
			continue
		}
		inner, err := entry.entries()
		c.fail(err)
		for _, entry := range inner {
			c.auth[underscored(entry.key)] = entry
		}
	}
}

func underscored(key string) string {
	if strings.HasSuffix(key, "endpoint-type") { // The client looks for this one before it replaces dashes.
		return key
	}
	return strings.ReplaceAll(key, "-", "_")
}

// addProfile puts the settings from clouds-public.yaml under the cloud's own.
func (c *cloudConfig) addProfile() error {
	reference := firstSet(c.top["profile"], c.top["cloud"])
	name := c.text(reference)
	if name == "" {
		return c.err
	}
	file, err := readFirst("", "clouds-public")
	if err != nil {
		return err
	}
	profile, err := file.find("public-clouds", name)
	if err != nil {
		return err
	}
	hasRegion := firstSet(c.top["regions"], c.top["region_name"]).isSet()
	if profile.node == nil && (!hasRegion || !c.authSetting("auth_url").isSet()) {
		return reference.errorf("is not in a clouds-public.yaml, and the client's built-in profiles are not known here; " +
			"give the cloud its own auth_url and region_name")
	}
	base := newCloudConfig()
	base.overlay(profile)
	if hasRegion {
		delete(base.top, "regions")
	}
	addMissing(c.top, base.top)
	addMissing(c.auth, base.auth)
	return cmp.Or(c.err, base.err)
}

func addMissing(to, from map[string]setting) {
	for key, value := range from {
		if _, found := to[key]; !found {
			to[key] = value
		}
	}
}

// chooseRegion takes OS_REGION_NAME or else the first of the cloud's regions, and adds its values.
func (c *cloudConfig) chooseRegion() {
	c.region = os.Getenv("OS_REGION_NAME")
	regions := firstSet(c.top["regions"], c.top["region_name"])
	switch {
	case !regions.isSet():
		return
	case regions.node.Kind != yaml.SequenceNode && c.top["regions"].isSet():
		c.fail(regions.errorf("must be a list"))
		return
	case regions.node.Kind != yaml.SequenceNode:
		first, _, _ := strings.Cut(c.text(regions), ",")
		c.region = cmp.Or(c.region, first)
		return
	}
	items := regions.items()
	for _, item := range items {
		name, values := c.readRegion(item)
		if c.region == "" || c.region == name {
			c.region = name
			c.overlay(values)
			return
		}
	}
	if len(items) > 0 {
		c.fail(regions.errorf("does not have %q, which OS_REGION_NAME asks for", c.region))
	}
}

func (c *cloudConfig) readRegion(item setting) (name string, values setting) {
	if item.node.Kind != yaml.MappingNode {
		return c.text(item), setting{}
	}
	// Only what is no mapping makes find fail.
	nameSetting, _ := item.find("name")
	values, _ = item.find("values")
	if !nameSetting.isSet() {
		c.fail(item.errorf("has an entry without a name"))
	}
	return c.text(nameSetting), values
}

// olderKeys has the older name of a key of the login.
var olderKeys = map[string]string{
	"project_id": "tenant_id", "project_name": "tenant_name", "username": "user_name", "token": "auth_token",
}

// authSetting finds a key of the login on either side of "auth". The outer one wins, and so a variable.
func (c *cloudConfig) authSetting(key string) setting {
	older := cmp.Or(olderKeys[key], key)
	if key == "username" {
		return firstSet(c.top[key], c.top[older], c.auth[key], c.auth[older])
	}
	return firstSet(c.top[key], c.auth[key], c.top[older], c.auth[older])
}

// For these keys, openstacksdk 0.101 lets the one under "auth" win, and 4.4 the outer one.
var disputedKeys = regexp.MustCompile(`^(token|(project|domain|user_domain|project_domain)_(id|name))$`)

func (c *cloudConfig) authText(key string) string {
	chosen := c.authSetting(key)
	inner := c.auth[key]
	text := c.text(chosen)
	if disputedKeys.MatchString(key) && inner.isSet() && text != c.text(inner) {
		c.fail(chosen.errorf("differs from %s under auth, and releases of the openstack client disagree on which wins; keep one", key))
	}
	return text
}

func (c *cloudConfig) text(s setting) string {
	text, err := s.text()
	c.fail(err)
	return text
}

var placeholder = regexp.MustCompile(`\{[^{}]*\}`)

// filledIn replaces each {KEY} with the value of that key beside "auth", as in {region_name}.
func (c *cloudConfig) filledIn(s setting) string {
	return placeholder.ReplaceAllStringFunc(c.text(s), func(written string) string {
		key := strings.Trim(written, "{}")
		if key == "region_name" {
			return c.region
		}
		if !c.top[key].isSet() {
			c.fail(s.errorf("has a {KEY} that the cloud does not set"))
		}
		return c.text(c.top[key])
	})
}
