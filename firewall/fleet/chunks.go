package fleet

import (
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	etcd "go.etcd.io/etcd/client/v3"

	"github.com/ovsfw/ovsfw/firewall/policy"
)

const (
	// chunkSize is a third of what etcd takes in one request by default.
	chunkSize = 512 << 10
	maxChunks = 128
	// maxUnpacked has room for the largest file and its lists, which take more space as JSON.
	maxUnpacked = 256 << 20
)

// pack returns a policy, compressed, without the pusher's warnings.
func pack(p *policy.Policy) (Version, []byte, error) {
	published := *p
	published.Notices = nil
	plain, err := json.Marshal(&published)
	if err != nil {
		return Version{}, nil, err
	}
	var packed bytes.Buffer
	writer := gzip.NewWriter(&packed)
	_, _ = writer.Write(plain) // A buffer takes everything.
	_ = writer.Close()
	if len(plain) > maxUnpacked || packed.Len() > maxChunks*chunkSize {
		return Version{}, nil, Refusal(fmt.Sprintf("with its lists the policy has %d MiB, or %d MiB compressed; the limits are %d and %d",
			len(plain)>>20, packed.Len()>>20, maxUnpacked>>20, maxChunks*chunkSize>>20))
	}
	version := Version{
		Digest: digestOf(packed.Bytes()), Chunks: (packed.Len() + chunkSize - 1) / chunkSize,
		Ports: len(p.Ports), Pushed: time.Now().UTC().Truncate(time.Second),
	}
	return version, packed.Bytes(), nil
}

func digestOf(packed []byte) string { return fmt.Sprintf("%x", sha256.Sum256(packed)) }

// unpack does not validate the policy. The daemon does, as for any source.
func unpack(v Version, packed []byte) (*policy.Policy, error) {
	what := "policy " + v.Name()
	if digestOf(packed) != v.Digest {
		return nil, fmt.Errorf("%s is %w or incomplete in etcd; push it again", what, errDamaged)
	}
	var plain []byte
	reader, err := gzip.NewReader(bytes.NewReader(packed))
	if err == nil {
		plain, err = io.ReadAll(io.LimitReader(reader, maxUnpacked))
	}
	if err != nil {
		return nil, fmt.Errorf("%s is %w: %w", what, errDamaged, err)
	}
	p := &policy.Policy{}
	if err := decodeStrictly(what, plain, p); err != nil {
		return nil, err
	}
	return p, nil
}

// upload writes the chunks, which mean nothing until a manifest names them.
func (c *conn) upload(ctx context.Context, v Version, packed []byte) error {
	for n := range v.Chunks {
		chunk := packed[n*chunkSize : min((n+1)*chunkSize, len(packed))]
		if _, err := c.Put(ctx, c.keys.chunk(v.Digest, n), string(chunk)); err != nil {
			return err
		}
	}
	return nil
}

// download fails with [errDamaged] if the fault is in what etcd holds, and not on the way to it.
func (c *conn) download(ctx context.Context, v Version) (*policy.Policy, error) {
	packed, err := c.fetch(ctx, v)
	if err != nil {
		return nil, err
	}
	return unpack(v, packed)
}

func (c *conn) fetch(ctx context.Context, v Version) (packed []byte, err error) {
	for n := range v.Chunks {
		chunk, _, err := c.get(ctx, c.keys.chunk(v.Digest, n))
		if err != nil {
			return nil, err
		}
		packed = append(packed, chunk...)
	}
	return packed, nil
}

// dropChunks deletes the versions that m does not name, such as those of pushes that broke off.
// It does so only while the condition holds.
func (c *conn) dropChunks(ctx context.Context, m *manifest, condition etcd.Cmp) error {
	unnamed := map[string]bool{}
	_, err := c.walk(ctx, c.keys.policies(), func(record *mvccpb.KeyValue) {
		digest, _, _ := strings.Cut(strings.TrimPrefix(string(record.Key), c.keys.policies()), "/")
		unnamed[digest] = true
	}, etcd.WithKeysOnly())
	for _, v := range m.versions() {
		delete(unnamed, v.Digest)
	}
	for digest := range unnamed {
		_, dropErr := c.Txn(ctx).If(condition).Then(etcd.OpDelete(c.keys.policies()+digest+"/", etcd.WithPrefix())).Commit()
		err = errors.Join(err, dropErr)
	}
	return err
}
