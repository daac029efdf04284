package remote_test

import (
	"time"

	"github.com/qssfs/qssfs/cas"
	"github.com/qssfs/qssfs/cas/s3shelf"
	"github.com/qssfs/qssfs/tests/rig"
)

// eachDataPack visits the packs that hold blocks, as the service has them.
func (c *cluster) eachDataPack(visit func(cas.Shelf, cas.Digest) error) {
	shelf, err := s3shelf.Open(s3shelf.Options{URL: c.bucket.URL, Endpoint: "http://" + c.bucket.Addr, OutageTimeout: time.Minute})
	rig.Must(c.t, err)
	rig.Must(c.t, shelf.List(func(id cas.Digest, size int64) error {
		toc, err := cas.ReadTOC(cas.Shelved{Shelf: shelf, Digest: id}, size)
		if err != nil || toc.Kind != cas.DataPack {
			return err
		}
		return visit(shelf, id)
	}))
	rig.Must(c.t, shelf.Close())
}

func (c *cluster) dataPacks() (n int) {
	c.eachDataPack(func(cas.Shelf, cas.Digest) error { n++; return nil })
	return n
}
