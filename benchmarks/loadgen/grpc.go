package main

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"log"
	"net"
	"slices"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
)

const receiveWindow = 1 << 30

// grpcClient speaks HTTP/2 frames itself: grpc-go would use more CPU than the server that it measures.
type grpcClient struct {
	writer                                 *bufio.Writer
	frames                                 *http2.Framer
	block                                  bytes.Buffer
	headers                                *hpack.Encoder
	stream                                 uint32
	linkWindow, streamWindow, windowAtOpen int
	unacknowledged                         int
	reply                                  []byte
	status                                 string
}

func newGRPC(link net.Conn) client {
	c := &grpcClient{writer: bufio.NewWriterSize(link, 1<<17), stream: 1, linkWindow: 65535, windowAtOpen: 65535}
	c.frames = http2.NewFramer(c.writer, bufio.NewReaderSize(link, 1<<16))
	c.frames.SetReuseFrames()
	c.frames.ReadMetaHeaders = hpack.NewDecoder(4096, nil)
	c.headers = hpack.NewEncoder(&c.block)
	c.writer.WriteString(http2.ClientPreface)
	c.frames.WriteSettings(http2.Setting{ID: http2.SettingInitialWindowSize, Val: receiveWindow})
	c.frames.WriteWindowUpdate(0, receiveWindow)
	return c
}

func field[T string | []byte](number byte, content T) []byte {
	return append(binary.AppendUvarint([]byte{number<<3 | 2}, uint64(len(content))), content...)
}

func message(fields ...[]byte) []byte {
	body := slices.Concat(field(1, *store), slices.Concat(fields...))
	return append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(body))), body...)
}

func (c *grpcClient) call(method string, request []byte, leastBytes int) []byte {
	c.stream += 2
	c.streamWindow, c.reply, c.status = c.windowAtOpen, c.reply[:0], ""
	c.block.Reset()
	for _, pair := range [][2]string{
		{":method", "POST"}, {":scheme", "http"}, {":path", "/dapr.proto.runtime.v1.Dapr/" + method},
		{":authority", "localhost"}, {"content-type", "application/grpc"}, {"te", "trailers"},
	} {
		c.headers.WriteField(hpack.HeaderField{Name: pair[0], Value: pair[1]})
	}
	c.frames.WriteHeaders(http2.HeadersFrameParam{StreamID: c.stream, BlockFragment: c.block.Bytes(), EndHeaders: true})
	for c.status == "" {
		if room := min(len(request), c.linkWindow, c.streamWindow, 16384); room > 0 {
			c.frames.WriteData(c.stream, room == len(request), request[:room])
			request, c.linkWindow, c.streamWindow = request[room:], c.linkWindow-room, c.streamWindow-room
		} else {
			c.receive()
		}
	}
	if len(c.reply) < leastBytes {
		log.Fatalf("a reply has %d bytes, not %d or more", len(c.reply), leastBytes)
	}
	return c.reply[5:]
}

func (c *grpcClient) receive() {
	must(0, c.writer.Flush())
	switch frame := must(c.frames.ReadFrame()).(type) {
	case *http2.DataFrame:
		c.reply = append(c.reply, frame.Data()...)
		if c.unacknowledged += int(frame.Length); c.unacknowledged > receiveWindow/2 {
			c.frames.WriteWindowUpdate(0, uint32(c.unacknowledged))
			c.unacknowledged = 0
		}
	case *http2.MetaHeadersFrame:
		for _, header := range frame.Fields {
			if header.Name == "grpc-status" {
				c.status = header.Value
			}
		}
		if frame.StreamEnded() && c.status != "0" {
			log.Fatal(frame.Fields)
		}
	case *http2.WindowUpdateFrame:
		if frame.StreamID == 0 {
			c.linkWindow += int(frame.Increment)
		} else if frame.StreamID == c.stream {
			c.streamWindow += int(frame.Increment)
		}
	case *http2.SettingsFrame:
		if size, given := frame.Value(http2.SettingInitialWindowSize); given {
			c.streamWindow, c.windowAtOpen = c.streamWindow+int(size)-c.windowAtOpen, int(size)
		}
		if !frame.IsAck() {
			c.frames.WriteSettingsAck()
		}
	case *http2.PingFrame:
		c.frames.WritePing(true, frame.Data)
	case *http2.RSTStreamFrame:
		if frame.StreamID == c.stream {
			log.Fatal(frame.ErrCode)
		}
	case *http2.GoAwayFrame:
		log.Fatal(frame.ErrCode)
	}
}

func (c *grpcClient) get(key string, size int) func() string {
	request := message(field(2, key))
	return func() string {
		rest := c.call("GetState", request, size)
		length, width := binary.Uvarint(rest[1:])
		if rest = rest[1+width+int(length):]; len(rest) == 0 || rest[0] != 2<<3|2 {
			log.Fatal("a reply has no ETag")
		}
		return string(rest[2 : 2+rest[1]])
	}
}

func (c *grpcClient) save(key string, value []byte, etag string) func() {
	item := slices.Concat(field(1, key), field(2, value))
	if etag != "" {
		item = slices.Concat(item, field(3, field(1, etag)))
	}
	request := message(field(2, item))
	return func() { c.call("SaveState", request, 0) }
}

func (c *grpcClient) bulkGet(keys []string, size int) func() {
	var fields [][]byte
	for _, key := range keys {
		fields = append(fields, field(2, key))
	}
	request := message(fields...)
	return func() { c.call("GetBulkState", request, size*len(keys)) }
}

func (c *grpcClient) transact(keys []string, value []byte) func() {
	var fields [][]byte
	for _, key := range keys {
		item := slices.Concat(field(1, key), field(2, value))
		fields = append(fields, field(2, slices.Concat(field(1, "upsert"), field(2, item))))
	}
	request := message(fields...)
	return func() { c.call("ExecuteStateTransaction", request, 0) }
}
