package fleet

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/client/pkg/v3/transport"
	etcd "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/status"
)

// DefaultPrefix names the fleet of those who have only one.
const DefaultPrefix = "/ovsfw"

const (
	requestTimeout = 5 * time.Second
	// headStart is how long one member has to answer before the next is tried as well.
	headStart = 500 * time.Millisecond
	// leaseSeconds is how long after its last word a host is gone, or a push has lost its lock.
	leaseSeconds = 10
	keysPerPage  = 2000
)

// Cluster says where a fleet is kept.
type Cluster struct {
	// URLs are those of etcd's members.
	URLs   []string
	Prefix string
}

// Check finds the mistakes in the URLs, the prefix and the ETCDCTL_* variables.
func (c Cluster) Check() error {
	_, err := c.config()
	return err
}

func (c Cluster) keys() keys { return keys(strings.TrimRight(c.Prefix, "/")) }

// config reads the certificates anew each time, so that renewed ones need no restart.
func (c Cluster) config() (config etcd.Config, err error) {
	if c.keys() == "" {
		return config, fmt.Errorf("--etcd-prefix must name the fleet, as %s does", DefaultPrefix)
	}
	secure, err := checkURLs(c.URLs)
	if err != nil {
		return config, err
	}
	if config.TLS, err = loadTLS(secure); err != nil {
		return config, err
	}
	config.Username = os.Getenv("ETCDCTL_USER")
	config.Password = os.Getenv("ETCDCTL_PASSWORD")
	if config.Password == "" {
		config.Username, config.Password, _ = strings.Cut(config.Username, ":")
	}
	if (config.Username == "") != (config.Password == "") {
		return config, errors.New("a login needs both ETCDCTL_USER and ETCDCTL_PASSWORD, or ETCDCTL_USER as NAME:PASSWORD")
	}
	config.Logger = zap.NewNop()
	config.DialTimeout = requestTimeout
	config.MaxUnaryRetries = 3 // Enough to renew a token. After that another member is the better try.
	config.DialOptions = []grpc.DialOption{grpc.WithChainUnaryInterceptor(failFast), grpc.WithNoProxy()}
	return config, nil
}

// failFast gives each request a deadline, and makes it fail with its cause, such as a bad
// certificate. The client by itself would wait for a connection, and then blame the deadline.
func failFast(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn,
	invoke grpc.UnaryInvoker, options ...grpc.CallOption,
) error {
	ctx, cancel := context.WithTimeout(etcd.WithRequireLeader(ctx), requestTimeout)
	defer cancel()
	err := invoke(ctx, method, request, reply, conn, append(slices.Clip(options), grpc.WaitForReady(false))...)
	if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return errNoAnswer
	}
	// etcd 3.4 refuses a login that carries the token which has just expired. The client would answer that by
	// logging in again, without end. A new connection has no token.
	if strings.HasSuffix(method, "/Authenticate") && errors.Is(rpctypes.Error(err), rpctypes.ErrInvalidAuthToken) {
		return errTokenExpired
	}
	return err
}

var errTokenExpired = errors.New("the login has expired")

var errNoAnswer = fmt.Errorf("no answer in %s", requestTimeout)

// checkURLs never repeats a URL, which may hold a password.
func checkURLs(urls []string) (secure bool, err error) {
	if len(urls) == 0 {
		return false, errors.New("--etcd needs the URL of a member, such as https://etcd1:2379")
	}
	for i, text := range urls {
		u, err := url.Parse(text)
		switch {
		case strings.Contains(text, "@"):
			return false, fmt.Errorf("--etcd: URL %d has a login, which belongs in ETCDCTL_USER and ETCDCTL_PASSWORD", i+1)
		case err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" || u.Port() == "" ||
			strings.Trim(u.Path, "/")+u.RawQuery+u.Fragment != "":
			return false, fmt.Errorf("--etcd: URL %d is not of the form https://HOST:PORT or http://HOST:PORT", i+1)
		case i > 0 && secure != (u.Scheme == "https"):
			return false, errors.New("--etcd mixes http and https")
		}
		secure = u.Scheme == "https"
	}
	return secure, nil
}

func loadTLS(secure bool) (*tls.Config, error) {
	files := transport.TLSInfo{
		TrustedCAFile: os.Getenv("ETCDCTL_CACERT"), CertFile: os.Getenv("ETCDCTL_CERT"), KeyFile: os.Getenv("ETCDCTL_KEY"),
	}
	switch {
	case !secure && files.TrustedCAFile+files.CertFile+files.KeyFile != "":
		return nil, errors.New("ETCDCTL_CACERT, ETCDCTL_CERT and ETCDCTL_KEY need https in --etcd")
	case !secure:
		return nil, nil
	case (files.CertFile == "") != (files.KeyFile == ""):
		return nil, errors.New("ETCDCTL_CERT and ETCDCTL_KEY go together")
	}
	config, err := files.ClientConfig()
	if err != nil {
		return nil, fmt.Errorf("cannot load ETCDCTL_CACERT, ETCDCTL_CERT or ETCDCTL_KEY: %w", err)
	}
	return config, nil
}

// A conn talks to one member, which had a quorum when it was chosen. The client would take turns
// among all, and one that is cut off from its peers would then fail every third request.
type conn struct {
	*etcd.Client
	keys keys
}

func (c *conn) close() { _ = c.Close() } // It reports only that it was cancelled.

// connect returns the first member to answer, from a random start, which spreads the hosts.
func (c Cluster) connect(ctx context.Context) (*conn, error) {
	config, err := c.config()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	answered := make(chan *conn)
	failed := make(chan error, len(c.URLs))
	try := func(member string) {
		opened, err := c.connectTo(ctx, config, member)
		if err != nil {
			failed <- fmt.Errorf("%s: %s", member, status.Convert(err).Message())
			return
		}
		select {
		case answered <- opened:
		case <-ctx.Done():
			opened.close()
		}
	}
	var failures []string
	for untried := rand.Perm(len(c.URLs)); len(failures) < len(c.URLs); {
		if len(untried) > 0 {
			go try(c.URLs[untried[0]])
			untried = untried[1:]
		}
		select {
		case opened := <-answered:
			return opened, nil
		case err := <-failed:
			failures = append(failures, err.Error())
		case <-time.After(headStart):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	slices.Sort(failures)
	return nil, fmt.Errorf("no member of etcd serves the fleet: %s", strings.Join(failures, "; "))
}

func (c Cluster) connectTo(ctx context.Context, config etcd.Config, member string) (*conn, error) {
	config.Endpoints = []string{strings.TrimRight(member, "/")}
	client, err := etcd.New(config)
	if err != nil {
		return nil, err
	}
	opened := &conn{client, c.keys()}
	if _, err := client.Get(ctx, opened.keys.manifest(), etcd.WithCountOnly()); err != nil { // Only a quorum can answer a read.
		opened.close()
		return nil, err
	}
	return opened, nil
}

// get returns a key's value and the revision of its last change, which is 0 if it is not there.
func (c *conn) get(ctx context.Context, key string) (value []byte, revision int64, err error) {
	reply, err := c.Get(ctx, key)
	if err != nil || len(reply.Kvs) == 0 {
		return nil, 0, err
	}
	return reply.Kvs[0].Value, reply.Kvs[0].ModRevision, nil
}

// walk visits the keys under a prefix as they all were at one revision, and returns that.
func (c *conn) walk(ctx context.Context, prefix string, visit func(*mvccpb.KeyValue), options ...etcd.OpOption) (int64, error) {
	options = append(options, etcd.WithRange(etcd.GetPrefixRangeEnd(prefix)), etcd.WithLimit(keysPerPage))
	for from, revision := prefix, int64(0); ; {
		page, err := c.Get(ctx, from, append(options, etcd.WithRev(revision))...)
		if err != nil {
			return 0, err
		}
		revision = cmp.Or(revision, page.Header.Revision)
		for _, record := range page.Kvs {
			visit(record)
			from = string(record.Key) + "\x00"
		}
		if !page.More {
			return revision, nil
		}
	}
}

// grantLease returns a lease that is renewed until the connection is closed.
func (c *conn) grantLease(ctx context.Context) (etcd.LeaseID, error) {
	granted, err := c.Grant(ctx, leaseSeconds)
	if err != nil {
		return 0, err
	}
	return granted.ID, c.keepAlive(granted.ID)
}

func (c *conn) keepAlive(lease etcd.LeaseID) error {
	if lease == 0 {
		return nil
	}
	renewals, err := c.KeepAlive(c.Ctx(), lease)
	if err != nil {
		return err
	}
	go func() {
		for range renewals { // Whoever depends on the lease looks at its key instead.
		}
	}()
	return nil
}
