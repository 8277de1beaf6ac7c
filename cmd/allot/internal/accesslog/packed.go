package accesslog

import (
	"encoding/binary"
	"strings"
)

// record is an [Entry] as it waits for its turn. Tens of thousands do, so it has a copy of its
// values and lets go of its line: they then still fit in the processor's cache.
type record struct {
	at     int64
	values packed
}

// packed is some values, each after its length in four bytes.
type packed string

const lengthBytes = 4

// blockBytes is the size of the blocks in which packed values lie one after another.
const blockBytes = 4 << 10

// packer packs values.
type packer struct {
	buffer []byte
	block  strings.Builder
}

func (p *packer) pack(values []string) packed {
	p.buffer = p.buffer[:0]
	for _, value := range values {
		p.buffer = binary.LittleEndian.AppendUint32(p.buffer, uint32(len(value)))
		p.buffer = append(p.buffer, value...)
	}
	if p.block.Len()+len(p.buffer) > p.block.Cap() {
		p.block.Reset()
		p.block.Grow(max(len(p.buffer), blockBytes))
	}
	start := p.block.Len()
	p.block.Write(p.buffer)
	return packed(p.block.String()[start:])
}

// appendTo appends the values.
func (p packed) appendTo(values []string) []string {
	for rest := string(p); rest != ""; {
		end := lengthBytes + binary.LittleEndian.Uint32([]byte(rest[:lengthBytes]))
		values = append(values, rest[lengthBytes:end])
		rest = rest[end:]
	}
	return values
}
