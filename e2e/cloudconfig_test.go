package e2e

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ovsfw/ovsfw/e2e/lab"
)

// A cloudConfig is files and variables, in which configWords stand for their values.
type cloudConfig struct {
	// cloud has the keys of the cloud "c" in ./clouds.yaml.
	cloud string
	files map[string]string
	env   string
	// openrc leaves out --os-cloud.
	openrc bool
	// refused is what fwctl's error says, where it does not do as the client does.
	refused string
}

var configWords = strings.NewReplacer(
	"LOGIN", "auth_url: 'URL/identity/v3', username: u, password: hunter2, project_name: p",
	"DOMAINS", "user_domain_name: UD, project_domain_name: PD",
	"AUTH,", "auth: {auth_url: 'URL/identity/v3', user_id: u, password: hunter2, project_id: p},",
	"SECURE,", "auth: {auth_url: 'TLS/identity/v3', user_id: u, password: hunter2, project_id: p},",
	"OPENRC", "OS_AUTH_URL=URL/identity OS_USERNAME=eu OS_PASSWORD=hunter2",
)

const (
	publicClouds = "public-clouds: {v: {regions: [west, east], interface: internal, " +
		"auth: {auth_url: 'URL/identity', user_domain_id: vd, username: v}}}"
	withoutProfile = "auth: {username: u, password: hunter2, project_id: p},"
	twoRegions     = "regions: [{name: east, values: {interface: admin}}, {name: west, values: {auth: {user_id: w}}}]"
)

var cloudConfigs = map[string]cloudConfig{
	"regions":                  {cloud: "AUTH, regions: [east, west]"},
	"regions and region_name":  {cloud: "AUTH, regions: [east, west], region_name: west"},
	"region_name with commas":  {cloud: "AUTH, region-name: 'west,east'"},
	"a region's values":        {cloud: "AUTH, " + twoRegions},
	"OS_REGION_NAME":           {cloud: "AUTH, " + twoRegions, env: "OS_REGION_NAME=west"},
	"Neutron's own region":     {cloud: "AUTH, region_name: east, network_region_name: 7, network_interface: admin, interface: internal"},
	"endpoint_type":            {cloud: "AUTH, endpoint_type: internalURL, interface: admin", env: "OS_INTERFACE=public"},
	"endpoint-type":            {cloud: "AUTH, endpoint-type: internal"},
	"network_endpoint_type":    {cloud: "AUTH, network_endpoint_type: admin, endpoint_type: internal"},
	"an endpoint override":     {cloud: "AUTH, region_name: east, network_endpoint_override: 'URL/networking/{region_name}'"},
	"a versioned endpoint":     {cloud: "AUTH, network_endpoint: 'URL/networking/v2.0'"},
	"network_service_name":     {cloud: "AUTH, network_service_name: other"},
	"domains beside auth":      {cloud: "auth: {LOGIN}, DOMAINS"},
	"keys on both sides":       {cloud: "auth: {LOGIN, DOMAINS}, username: outer, project_name: p"},
	"no auth at all":           {cloud: "LOGIN, DOMAINS"},
	"dashes and old names":     {cloud: "auth: {auth-url: 'URL/identity/', user-name: u, password: hunter2, tenant-name: p, domain-name: D}"},
	"IDs and names":            {cloud: "auth: {LOGIN, DOMAINS, user_domain_id: ud, project_id: pid}"},
	"default_domain_name":      {cloud: "auth: {LOGIN, default_domain_name: D}"},
	"default_domain_id":        {cloud: "auth: {LOGIN, user_domain_name: UD}, default_domain_id: d"},
	"default_domain":           {cloud: "auth: {LOGIN}, default_domain: default, identity_api_version: 3"},
	"OS_DEFAULT_DOMAIN":        {cloud: "auth: {LOGIN}, default_domain: d, identity_api_version: 3", env: "OS_DEFAULT_DOMAIN=e"},
	"a domain's scope":         {cloud: "auth: {auth_url: 'URL/identity', user_id: u, password: hunter2, domain_name: D}"},
	"the system's scope":       {cloud: "auth: {auth_url: 'URL/identity', user_id: u, password: hunter2, system_scope: all}"},
	"a trust":                  {cloud: "auth_type: v3password, auth: {auth_url: 'URL/identity', user_id: u, password: hunter2, trust_id: t}"},
	"a token":                  {cloud: "auth_type: v3token, token: hunter2, auth: {auth_url: 'URL/identity', project_id: p}"},
	"numbers":                  {cloud: "auth: {auth_url: 'URL/identity', username: 1.5, password: 12345, project_name: 1e3, domain_id: '007'}"},
	"a credential by its name": {cloud: "auth_type: v3applicationcredential, auth: {auth_url: 'URL/identity', username: u, user_domain_id: d, application_credential_name: n, application_credential_secret: hunter2}"},

	"cacert":           {cloud: "SECURE, cacert: ~/ca.pem"},
	"verify as a path": {cloud: "SECURE, verify: 'HOME/ca.pem'"},
	"verify: no":       {cloud: "SECURE, verify: no, cacert: /no/such/file"},
	"insecure":         {cloud: "SECURE, insecure: 'True'"},
	"OS_CACERT":        {cloud: "SECURE, cacert: /no/such/file", env: "OS_CACERT=HOME/ca.pem"},

	"a profile": {cloud: withoutProfile + "profile: v", files: map[string]string{"clouds-public.yaml": publicClouds}},
	"cloud for profile": {
		cloud: withoutProfile + "cloud: v, region_name: north",
		files: map[string]string{".config/openstack/clouds-public.yml": publicClouds},
	},
	"secure.yaml": {
		cloud: "AUTH, region_name: east",
		files: map[string]string{".config/openstack/secure.yaml": "clouds: {c: {region_name: west, auth: {password: hunter23}}}"},
	},
	"named files": {
		cloud: "AUTH, region_name: east", env: "OS_CLIENT_CONFIG_FILE=HOME/a/c.yaml OS_CLIENT_SECURE_FILE=HOME/s.json",
		files: map[string]string{
			"a/c.yaml": "clouds: {c: {AUTH, region_name: west}}", "a/secure.yaml": "clouds: {c: {interface: admin}}",
			"s.json": `{"clouds": {"c": {"auth": {"user_id": "s"}}}}`,
		},
	},
	"a named file that is missing": {cloud: "AUTH, region_name: east", env: "OS_CLIENT_CONFIG_FILE=HOME/gone.yaml"},
	"anchors and repeats": {files: map[string]string{
		".config/openstack/clouds.yml": "x: &x {AUTH, region_name: east}\nclouds: {broken: 1, c: {<<: *x, interface: admin, interface: internal}}",
	}},

	"an openrc beside a cloud": {
		cloud: "auth: {LOGIN, DOMAINS}",
		env:   "OPENRC OS_PROJECT_NAME=p OS_PROJECT_DOMAIN_ID=ed OS_INTERFACE=admin OS_ENDPOINT_TYPE=internal",
	},
	"OS_CLOUD":  {openrc: true, cloud: "AUTH, region_name: west", env: "OS_CLOUD=c"},
	"an openrc": {openrc: true, cloud: "AUTH, region_name: west", env: "OPENRC OS_TENANT_NAME=p OS_IDENTITY_API_VERSION=3"},
	"Kolla's openrc": {openrc: true, env: "OPENRC OS_PROJECT_NAME=p OS_TENANT_NAME=t OS_USER_DOMAIN_NAME=UD OS_PROJECT_DOMAIN_ID=pd " +
		"OS_INTERFACE=internal OS_ENDPOINT_TYPE=internalURL OS_REGION_NAME=east OS_AUTH_PLUGIN=password"},
	"a credential in an openrc": {openrc: true, env: "OS_AUTH_URL=URL/identity/v3 OS_PASSWORD=old OS_AUTH_TYPE=v3applicationcredential " +
		"OS_APPLICATION_CREDENTIAL_ID=i OS_APPLICATION_CREDENTIAL_SECRET=hunter2"},
	"a password beside a credential": {openrc: true, env: "OPENRC OS_DOMAIN_ID=d OS_PROJECT_NAME=p " +
		"OS_APPLICATION_CREDENTIAL_ID=i OS_APPLICATION_CREDENTIAL_SECRET=hunter2"},
	"a token in an openrc": {openrc: true, env: "OS_AUTH_URL=URL/identity OS_PASSWORD=old OS_AUTH_TYPE=token OS_TOKEN=hunter2 OS_PROJECT_ID=p"},

	"another default_domain": {cloud: "auth: {LOGIN}, default_domain: d, identity_api_version: 3", refused: "default_domain in a file"},
	"two projects":           {cloud: "AUTH, region_name: east", env: "OS_PROJECT_ID=q", refused: "OS_PROJECT_ID differs from project_id"},
	"an octal password":      {cloud: "AUTH, password: 0123", refused: "password is not text"},
	"two interfaces":         {cloud: "AUTH, interface: [internal, public]", refused: "interface must be one value"},
	"no Keystone":            {cloud: "auth_type: none, auth: {endpoint: 'URL/networking'}", refused: "auth_type must be"},
}

func TestCloudConfigGivesTheLoginAndEndpointOfTheRealClient(t *testing.T) {
	h := newHost(t)
	h.Plug("a", 1, "tag=5 "+lab.AsPort("a", "p1"))
	cloud, home := newMockCloud(h), t.TempDir()
	places := strings.NewReplacer("URL/", cloud.url+"/", "TLS/", cloud.tlsURL+"/", "HOME", home)
	fillIn := func(text string) string { return places.Replace(configWords.Replace(text)) }
	atHome := slices.Concat([]string{"env", "-i", "-C", home, "HOME=" + home, "PATH=" + os.Getenv("PATH")}, h.Env)
	client := startClient(h, atHome)
	lab.Must(t, os.Symlink(cloud.caFile, filepath.Join(home, "ca.pem")))

	for _, name := range sortedKeys(cloudConfigs) {
		config := cloudConfigs[name]
		paths := config.write(t, home, fillIn)
		env := strings.Fields(fillIn(config.env))
		clientArgs, source := "--os-cloud c port list", "--os-cloud c"
		if config.openrc {
			clientArgs, source = "port list", "--openstack"
		}
		if status, stderr := client(env, clientArgs); status != 0 {
			t.Errorf("%s: the client refuses it: %s", name, stderr)
		}
		want := cloud.transcript()
		_, stderr, status := h.Try("", slices.Concat(atHome, env, h.command("export %s", source))...)
		switch got := cloud.transcript(); {
		case strings.Contains(stderr, "hunter2"):
			t.Errorf("%s: the password is shown: %s", name, stderr)
		case config.refused != "" && (status != 2 || got != "" || !strings.Contains(stderr, config.refused)):
			t.Errorf("%s: got status %d, want 2 and %q: %s", name, status, config.refused, stderr)
		case config.refused == "" && (status != 0 || got != want):
			t.Errorf("%s: fwctl asks\n%s\nand the client\n%s\n%s", name, got, want, stderr)
		}
		for _, path := range paths {
			lab.Must(t, os.Remove(path))
		}
	}
}

func (c cloudConfig) write(t *testing.T, home string, fillIn func(string) string) (paths []string) {
	write := func(name, text string) {
		path := filepath.Join(home, name)
		lab.Must(t, os.MkdirAll(filepath.Dir(path), 0o700))
		lab.Must(t, os.WriteFile(path, []byte(fillIn(text)), 0o600))
		paths = append(paths, path)
	}
	for name, text := range c.files {
		write(name, text)
	}
	if c.cloud != "" {
		write("clouds.yaml", "clouds: {c: {"+c.cloud+"}}")
	}
	return paths
}

// startClient returns a function that runs the openstack client with some more variables.
func startClient(h *host, prefix []string) func(env []string, args string) (status int, stderr string) {
	itsInput, requests, err := os.Pipe()
	lab.Must(h.t, err)
	replies, itsOutput, err := os.Pipe()
	lab.Must(h.t, err)
	command := slices.Concat(prefix, []string{"/usr/bin/python3", lab.Source(h.t, "e2e/scripts/openstack_client.py")})
	process := h.StartWith(func(cmd *exec.Cmd) { cmd.Stdin, cmd.Stdout = itsInput, itsOutput }, command...)
	_, _ = itsInput.Close(), itsOutput.Close()
	h.t.Cleanup(func() { _, _ = requests.Close(), replies.Close() })
	decoder := json.NewDecoder(replies)
	read := func(reply any) {
		if err := decoder.Decode(reply); err != nil {
			h.t.Fatalf("%v: %s", err, process.Stderr.String())
		}
	}
	read(&struct{}{})
	return func(env []string, args string) (int, string) {
		variables := map[string]string{}
		for _, assignment := range env {
			name, value, _ := strings.Cut(assignment, "=")
			variables[name] = value
		}
		lab.Must(h.t, json.NewEncoder(requests).Encode(map[string]any{"env": variables, "args": strings.Fields(args)}))
		var reply struct {
			Status int
			Stderr string
		}
		read(&reply)
		return reply.Status, reply.Stderr
	}
}

func TestCloudConfigAccessRulesMatchUnderAnyPath(t *testing.T) {
	t.Parallel()
	var allowed, refused []string
	for _, prefix := range []string{"", "/networking", "/openstack/neutron"} {
		for _, resource := range []string{"ports", "security-groups", "address-groups", "agents", "log/logs"} {
			allowed = append(allowed, prefix+"/v2.0/"+resource)
		}
		refused = append(refused, prefix+"/v2.0/networks", prefix+"/v2.0/ports/id", prefix+"/v2.0/routers/ports")
	}
	args := slices.Concat([]string{"scripts/access_rules.py", "../packaging/examples/access-rules.json"}, allowed, refused)
	output, err := exec.Command("/usr/bin/python3", args...).Output()
	lab.Must(t, err)
	equal(t, "the paths allowed", strings.TrimSpace(string(output)), strings.Join(allowed, "\n"))
}

func TestCloudConfigTroubleIsShownAndEnforcementGoesOn(t *testing.T) {
	h := newHost(t)
	h.Plug("a", 1, "tag=5 "+lab.AsPort("a", "p1"))
	cloud := newMockCloud(h)
	h.Env = append(h.Env, "OS_AUTH_URL="+cloud.url+"/identity", "OS_USER_ID=u", "OS_PASSWORD=hunter2")
	const neutronConf = "[DEFAULT]\ntransport_url = rabbit://u:hunter2@127.0.0.1\n[oslo_messaging_rabbit]\nssl = yes\nssl_ca_file = "
	daemon := h.daemon("--openstack --poll-interval 100ms --transport-url-file %s", h.WriteFile("neutron.conf", neutronConf+"/no/such/file"))
	h.awaitHealth(true, "polling instead")
	flows := h.Flows()

	h.WriteFile("neutron.conf", neutronConf+cloud.caFile)
	lab.Until(t, "the mended bus is tried, and the warning goes", func() bool {
		return daemon.Stderr.Count("127.0.0.1:5672") > 0 && !strings.Contains(strings.Join(h.status().Warnings, " "), "ssl_ca_file")
	})

	cloud.setKnowsPort(false)
	h.awaitHealth(false, "knows none of the bridge's ports")
	h.sameFlows(flows)
	cloud.setKnowsPort(true)
	h.awaitHealth(true, "")
	equal(t, "times that the password is logged", daemon.Stderr.Count("hunter2"), 0)
}

func TestReloadAsksNeutronAtOnce(t *testing.T) {
	h := newHost(t)
	h.Plug("a", 1, "tag=5 "+lab.AsPort("a", "p1"))
	cloud := newMockCloud(h)
	h.Env = append(h.Env, "OS_AUTH_URL="+cloud.url+"/identity", "OS_USER_ID=u", "OS_PASSWORD=hunter2")
	h.daemon("--openstack --poll-interval 1h")
	h.awaitHealth(true, "")
	contains(t, h.fwctl("reload"), "is enforced")
	cloud.setKnowsPort(false)
	h.fails(1, "knows none of the bridge's ports", h.command("reload"))
}
