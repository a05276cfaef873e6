package server

import (
	"encoding/base64"
	"strconv"

	"google.golang.org/protobuf/proto"
)

const (
	maxPageSize = 1000
	// maxPageBytes keeps a page under gRPC's default of 4 MiB.
	maxPageBytes = 3 << 20
)

// page collects messages until it has enough of them, or of their bytes.
type page[M proto.Message] struct {
	items       []M
	size, bytes int
	// more says that a message was turned away.
	more bool
}

func newPage[M proto.Message](requested int32, byDefault int) *page[M] {
	if requested == 0 {
		return &page[M]{size: byDefault}
	}
	return &page[M]{size: min(int(requested), maxPageSize)}
}

// add reports whether the message fitted.
func (p *page[M]) add(m M) bool {
	p.bytes += proto.Size(m)
	if p.more = len(p.items) == p.size || len(p.items) > 0 && p.bytes > maxPageBytes; !p.more {
		p.items = append(p.items, m)
	}
	return !p.more
}

// next is the token of the page after this one, which ended at position.
func (p *page[M]) next(position int64) string {
	if !p.more {
		return ""
	}
	return pageToken(position)
}

func pageToken(position int64) string {
	return base64.RawURLEncoding.EncodeToString(strconv.AppendInt(nil, position, 10))
}

func pagePosition(token string) (int64, error) {
	if token == "" {
		return 0, nil
	}
	digits, err := base64.RawURLEncoding.DecodeString(token)
	if err != nil {
		return 0, errPageToken
	}
	position, err := strconv.ParseInt(string(digits), 10, 64)
	if err != nil || position < 0 {
		return 0, errPageToken
	}
	return position, nil
}

type pageRequest interface {
	GetPageSize() int32
	GetPageToken() string
}

// list answers a request with one page of what read yields from the store.
func list[T any, M proto.Message](req pageRequest, convert func(T) M, read func(after int64, limit int, yield func(int64, T) bool) error) ([]M, string, error) {
	position, err := pagePosition(req.GetPageToken())
	if err != nil {
		return nil, "", err
	}
	p := newPage[M](req.GetPageSize(), 100)
	err = read(position, p.size+1, func(at int64, item T) bool {
		if p.add(convert(item)) {
			position = at
		}
		return !p.more
	})
	return p.items, p.next(position), err
}
