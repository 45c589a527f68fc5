package flow

import (
	"math/bits"

	"github.com/digitalocean/go-openvswitch/ovs"
)

// Block is the 16-bit numbers that equal Value in the bits of Mask. The zero Block is all of them.
type Block struct{ Value, Mask uint16 }

// One is the block that holds only value.
func One(value uint16) Block { return Block{value, 0xffff} }

// Wider returns the block of twice the size that holds b.
func (b Block) Wider() Block { return Block{b.Value & (b.Mask << 1), b.Mask << 1} }

// Blocks covers exactly the numbers from first to last, which must not be smaller.
func Blocks(first, last uint16) []Block {
	if first == last {
		return []Block{One(first)}
	}
	var blocks []Block
	if first == 0 { // The library refuses a range that starts at 0.
		size := uint32(1) << (bits.Len32(uint32(last)+1) - 1)
		blocks = append(blocks, Block{0, ^uint16(size - 1)})
		if size > uint32(last) {
			return blocks
		}
		first = uint16(size)
	}
	ranges, err := (&ovs.PortRange{Start: first, End: last}).BitwiseMatch()
	if err != nil {
		panic(err)
	}
	for _, r := range ranges {
		blocks = append(blocks, Block(r))
	}
	return blocks
}

// CountBlocks is the length of [Blocks], at a small part of the cost.
func CountBlocks(first, last uint16) (count int) {
	for next, end := uint32(first), uint32(last)+1; next < end; count++ {
		next += 1 << min(bits.TrailingZeros32(next), bits.Len32(end-next)-1)
	}
	return count
}
