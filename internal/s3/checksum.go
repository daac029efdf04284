package s3

import (
	"crypto/md5"
	"crypto/sha1"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/base64"
	"encoding/xml"
	"hash"
	"hash/crc32"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/minio/crc64nvme"

	"github.com/qssfs/qssfs/internal/store"
)

const checksumPrefix = "x-amz-checksum-"

type checksumKind struct {
	new  func() hash.Hash
	poly uint64 // of a CRC, with its bits reversed
}

// checksumKinds are named as in XML, after "Checksum".
var checksumKinds = map[string]checksumKind{
	"CRC32":     {func() hash.Hash { return crc32.NewIEEE() }, crc32.IEEE},
	"CRC32C":    {func() hash.Hash { return crc32.New(crc32.MakeTable(crc32.Castagnoli)) }, crc32.Castagnoli},
	"CRC64NVME": {func() hash.Hash { return crc64nvme.New() }, crc64nvme.NVME},
	"MD5":       {new: md5.New},
	"SHA1":      {new: sha1.New},
	"SHA256":    {new: sha256.New},
	"SHA512":    {new: sha512.New},
}

func encodeSum(sum []byte) string { return base64.StdEncoding.EncodeToString(sum) }

// checksumIn returns the kind of checksum that a header holds, known or not, or nothing.
func checksumIn(header string) string {
	if len(header) < len(checksumPrefix) || !strings.EqualFold(header[:len(checksumPrefix)], checksumPrefix) {
		return ""
	}
	kind := strings.ToUpper(header[len(checksumPrefix):])
	if kind == "ALGORITHM" || kind == "TYPE" || kind == "MODE" {
		return ""
	}
	return kind
}

// claimedChecksums returns the request's by kind. One that is to come in a trailer is empty.
func (c *call) claimedChecksums() (url.Values, error) {
	claimed := url.Values{}
	if name := c.header("X-Amz-Trailer"); name != "" {
		claimed.Set(checksumIn(name), "")
	}
	for name := range c.r.Header {
		if kind := checksumIn(name); kind != "" {
			claimed.Set(kind, c.header(name))
		}
	}
	for kind := range claimed {
		if checksumKinds[kind].new == nil {
			return nil, errNotImplemented.with("the checksum %q is not implemented", kind)
		}
	}
	return claimed, nil
}

// checksumsOf returns those that a part was verified by.
func checksumsOf(p *store.Part) url.Values {
	checksums, _ := url.ParseQuery(p.Checksums) // uploadPart encoded them
	return checksums
}

// checksumElement is such as <ChecksumCRC32>.
type checksumElement struct {
	XMLName xml.Name
	Value   string `xml:",chardata"`
}

func checksumElements(checksums url.Values) (elements []checksumElement) {
	for _, kind := range slices.Sorted(maps.Keys(checksums)) {
		elements = append(elements, checksumElement{xml.Name{Local: "Checksum" + kind}, checksums.Get(kind)})
	}
	return elements
}

// partChecksum returns a checksum that a part came with. No other can be had without
// reading the part again.
func partChecksum(p *store.Part, kind string) ([]byte, error) {
	sum := checksumsOf(p).Get(kind)
	if sum == "" {
		return nil, errInvalidRequest.with("the %s cannot be verified, since part %d was not uploaded with one", kind, p.Number)
	}
	return base64.StdEncoding.DecodeString(sum)
}

// verifyWhole checks a checksum of the object that parts make. It is COMPOSITE, the
// checksum of their checksums, or FULL_OBJECT, a CRC of their bytes. A request need not
// say which.
func verifyWhole(parts []*store.Part, kind, form, claimed string) error {
	composite := checksumKinds[kind].new()
	whole := crc{checksumKinds[kind].poly, make([]byte, composite.Size())}
	for _, p := range parts {
		sum, err := partChecksum(p, kind)
		if err != nil {
			return err
		}
		if composite.Write(sum); whole.poly != 0 {
			whole.extend(sum, p.Size)
		}
	}
	isComposite := strings.TrimSuffix(claimed, "-"+strconv.Itoa(len(parts))) == encodeSum(composite.Sum(nil))
	isWhole := whole.poly != 0 && claimed == encodeSum(whole.sum)
	if isComposite && form != "FULL_OBJECT" || isWhole && form != "COMPOSITE" {
		return nil
	}
	return errBadDigest.with("the parts do not match the object's %s", kind)
}

// crc is a sum, big-endian. As a number it is a polynomial whose highest bit is x⁰.
type crc struct {
	poly uint64
	sum  []byte
}

// extend makes it the CRC of its bytes and size more, given theirs: it is multiplied by
// x to the number of their bits, and theirs is added.
func (c crc) extend(next []byte, size uint64) {
	one := uint64(1) << (8*len(c.sum) - 1)
	times := func(a, b uint64) (product uint64) {
		for bit := one; bit > 0; bit, b = bit>>1, b>>1^(b&1)*c.poly {
			if a&bit != 0 {
				product ^= b
			}
		}
		return product
	}
	var sum uint64
	for _, b := range c.sum {
		sum = sum<<8 | uint64(b)
	}
	for power := one >> 8; size > 0; size, power = size>>1, times(power, power) {
		if size&1 != 0 {
			sum = times(sum, power)
		}
	}
	for i := range slices.Backward(c.sum) {
		c.sum[i], sum = byte(sum)^next[i], sum>>8
	}
}
