package cas

import (
	"bytes"

	"github.com/qssfs/qssfs/internal/codec"
)

// CopyHead returns the head that all the packs of one copy of the metadata share.
func CopyHead(store StoreID, width Width) Head {
	return Head{Kind: CopyPack, Width: width, Store: store}.numbered(0)
}

// Wrap returns a pack that holds a record in place of blocks.
func (h Head) Wrap(body codec.Record) []byte {
	toc := TOC{Head: h}
	return append(codec.Append(codec.Append(nil, &h), body), toc.trailer()...)
}

// Unwrap is the inverse of Wrap, for a pack that must hash to id.
func Unwrap(pack []byte, id Digest, body codec.Record) error {
	if DigestOf(pack) != id {
		return errWrongName
	}
	toc, err := ReadTOC(bytes.NewReader(pack), int64(len(pack)))
	if err != nil {
		return err
	}
	from, to := len(codec.Append(nil, &toc.Head)), len(pack)-len(toc.trailer())
	return codec.Decode(pack[min(from, to):to], body)
}
