package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net"
	"net/http/httputil"
	"strconv"
	"strings"
)

// httpClient reads replies itself: net/http would use more CPU than the server that it measures.
type httpClient struct {
	link   net.Conn
	reader *bufio.Reader
}

func newHTTP(link net.Conn) client {
	return &httpClient{link, bufio.NewReaderSize(link, 1<<16)}
}

func post(path, body string) []byte {
	const head = "POST /v1.0/state/%s%s HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
	return fmt.Appendf(nil, head+"Content-Length: %d\r\n\r\n%s", *store, path, len(body), body)
}

func (c *httpClient) call(request []byte, status string, leastBytes int) (etag string) {
	must(c.link.Write(request))
	if line := must(c.reader.ReadSlice('\n')); string(line[9:12]) != status {
		log.Fatalf("%s%s", line, must(c.reader.Peek(c.reader.Buffered())))
	}
	length, chunked := 0, false
	for line := must(c.reader.ReadSlice('\n')); len(line) > 2; line = must(c.reader.ReadSlice('\n')) {
		name, value, _ := bytes.Cut(line[:len(line)-2], []byte(": "))
		switch {
		case bytes.EqualFold(name, []byte("content-length")):
			length = must(strconv.Atoi(string(value)))
		case bytes.EqualFold(name, []byte("transfer-encoding")):
			chunked = true
		case bytes.EqualFold(name, []byte("etag")):
			etag = string(value)
		}
	}
	if chunked {
		length = int(must(io.Copy(io.Discard, httputil.NewChunkedReader(c.reader))))
		must(c.reader.Discard(2))
	} else {
		must(c.reader.Discard(length))
	}
	if length < leastBytes {
		log.Fatalf("a reply has %d bytes, not %d or more", length, leastBytes)
	}
	return etag
}

func (c *httpClient) get(key string, size int) func() string {
	request := fmt.Appendf(nil, "GET /v1.0/state/%s/%s HTTP/1.1\r\nHost: localhost\r\n\r\n", *store, key)
	return func() string { return c.call(request, "200", size) }
}

func (c *httpClient) save(key string, value []byte, etag string) func() {
	if etag != "" {
		etag = fmt.Sprintf(`,"etag":%q`, etag)
	}
	request := post("", fmt.Sprintf(`[{"key":%q,"value":%s%s}]`, key, value, etag))
	return func() { c.call(request, "204", 0) }
}

func (c *httpClient) bulkGet(keys []string, size int) func() {
	request := post("/bulk", fmt.Sprintf(`{"keys":%s}`, must(json.Marshal(keys))))
	return func() { c.call(request, "200", size*len(keys)) }
}

func (c *httpClient) transact(keys []string, value []byte) func() {
	var operations []string
	for _, key := range keys {
		operations = append(operations, fmt.Sprintf(`{"operation":"upsert","request":{"key":%q,"value":%s}}`, key, value))
	}
	request := post("/transaction", `{"operations":[`+strings.Join(operations, ",")+`]}`)
	return func() { c.call(request, "204", 0) }
}
