# shellcheck shell=bash
# The configuration files of openstack-lab.sh, which sources this and sets the variables.

configure_clients() {
	cat >"$DIR/openrc" <<-END
	export OS_AUTH_URL=$KEYSTONE OS_IDENTITY_API_VERSION=3 OS_REGION_NAME=RegionOne
	export OS_USERNAME=admin OS_PASSWORD=lab OS_PROJECT_NAME=admin
	export OS_USER_DOMAIN_NAME=Default OS_PROJECT_DOMAIN_NAME=Default
	export PYTHONPATH=$DIR/python
	export OS_CLIENT_CONFIG_FILE=$DIR/clouds.yaml XDG_CACHE_HOME=$DIR/tmp no_proxy=$CONTROLLER,127.0.0.1
	export OVS_RUNDIR=$DIR/ovs OVS_DBDIR=$DIR/ovs OVS_LOGDIR=$DIR/log OVS_SYSCONFDIR=$DIR/ovs
	END
	cat >"$DIR/clouds.yaml" <<-END
	clouds:
	  lab:
	    region_name: RegionOne
	    auth: {auth_url: "$KEYSTONE", username: admin, password: lab, project_name: admin,
	           user_domain_name: Default, project_domain_name: Default}
	END
}

configure_controller() {
	cat >"$DIR/etc/rabbitmq.conf" <<-END
	listeners.tcp.1 = $CONTROLLER:5672
	loopback_users = none
	distribution.listener.interface = 127.0.0.1
	END
	cat >"$DIR/etc/keystone.conf" <<-END
	[database]
	connection = sqlite:///$DIR/keystone.db
	[identity]
	password_hash_rounds = 4
	[token]
	expiration = 86400
	[fernet_tokens]
	key_repository = $DIR/fernet
	[fernet_receipts]
	key_repository = $DIR/fernet
	END
}

# configure_neutron HOST UNDERLAY-ADDRESS DRIVER: one file serves the server and all agents.
configure_neutron() {
	cat >"$DIR/etc/neutron.conf" <<-END
	[DEFAULT]
	host = $1
	bind_host = $CONTROLLER
	state_path = $DIR/tmp
	core_plugin = ml2
	service_plugins = trunk
	api_paste_config = /usr/lib/python3/dist-packages/neutron/tests/etc/api-paste.ini
	transport_url = rabbit://guest:guest@$CONTROLLER:5672/
	api_workers = 1
	rpc_workers = 1
	rpc_state_report_workers = 0
	notify_nova_on_port_status_changes = false
	notify_nova_on_port_data_changes = false
	dhcp_agent_notification = false
	# An agent that a test has stopped, or that a busy machine starves, must not look dead.
	agent_down_time = 3600
	[database]
	connection = $DATABASE
	[oslo_concurrency]
	lock_path = $DIR/tmp
	[keystone_authtoken]
	www_authenticate_uri = $KEYSTONE
	auth_url = $KEYSTONE
	auth_type = password
	interface = public
	service_type = network
	username = admin
	password = lab
	project_name = admin
	user_domain_id = default
	project_domain_id = default
	[quotas]
	quota_driver = neutron.db.quota.driver_null.DbQuotaDriverNull
	[ml2]
	type_drivers = flat,vlan,vxlan
	tenant_network_types = vxlan
	mechanism_drivers = openvswitch
	extension_drivers = port_security
	[ml2_type_vlan]
	network_vlan_ranges = physnet1:100:199
	[ml2_type_vxlan]
	vni_ranges = 1000:1099
	[ovs]
	datapath_type = netdev
	ovsdb_connection = unix:$DIR/ovs/db.sock
	bridge_mappings = physnet1:br-phys
	local_ip = $2
	[agent]
	tunnel_types = vxlan
	explicitly_egress_direct = true
	# Already root, so no sudo or rootwrap.
	root_helper = env
	[ovsfw]
	socket = $DIR/run/driver.sock
	[securitygroup]
	firewall_driver = $3
	END
	# Where a key comes twice, Neutron takes the later.
	echo "${LAB_SETTINGS:-}" >>"$DIR/etc/neutron.conf"
}
