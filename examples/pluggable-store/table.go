package main

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"maps"
	"os"
	"strconv"
	"time"

	pb "github.com/dapr/dapr/pkg/proto/components/v1"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

type row struct {
	Value  []byte
	ETag   string
	Expiry time.Time
}

func (r row) isLive() bool {
	return r.ETag != "" && (r.Expiry.IsZero() || time.Now().Before(r.Expiry))
}

type rows map[string]row

// conflict is the one form that callers take for a failed condition.
func conflict() error {
	violation := &errdetails.BadRequest_FieldViolation{Field: "etag", Description: "the key has changed"}
	detail := &errdetails.BadRequest{FieldViolations: []*errdetails.BadRequest_FieldViolation{violation}}
	failure, _ := status.New(codes.FailedPrecondition, "etag mismatch").WithDetails(detail)
	return failure.Err()
}

func (r rows) matches(key string, etag *pb.Etag) bool {
	return etag.GetValue() == "" || (r[key].isLive() && r[key].ETag == etag.GetValue())
}

func (r rows) set(request *pb.SetRequest) error {
	firstWrite := request.GetOptions().GetConcurrency() == pb.StateOptions_CONCURRENCY_FIRST_WRITE
	createOnly := firstWrite && request.GetEtag().GetValue() == ""
	if !r.matches(request.Key, request.Etag) || (createOnly && r[request.Key].isLive()) {
		return conflict()
	}
	saved := row{Value: request.Value, ETag: rand.Text()}
	if seconds, _ := strconv.Atoi(request.Metadata["ttlInSeconds"]); seconds > 0 {
		saved.Expiry = time.Now().Add(time.Duration(seconds) * time.Second)
	}
	r[request.Key] = saved
	return nil
}

func (r rows) delete(request *pb.DeleteRequest) error {
	if !r.matches(request.GetKey(), request.GetEtag()) {
		return conflict()
	}
	delete(r, request.GetKey())
	return nil
}

// table writes its whole file on each change, which suits only a little data.
type table struct {
	path string
	rows rows
}

func load(path string) (*table, error) {
	loaded := &table{path, rows{}}
	content, err := os.ReadFile(path)
	if errors.Is(err, os.ErrNotExist) {
		return loaded, nil
	} else if err != nil {
		return nil, err
	}
	return loaded, json.Unmarshal(content, &loaded.rows)
}

// change edits a copy, so that a failure leaves nothing half done.
func (t *table) change(edit func(rows) error) error {
	changed := maps.Clone(t.rows)
	maps.DeleteFunc(changed, func(_ string, r row) bool { return !r.isLive() })
	if err := edit(changed); err != nil {
		return err
	}
	content, err := json.Marshal(changed)
	if err != nil {
		return err
	}
	if err := os.WriteFile(t.path+".new", content, 0o600); err != nil {
		return err
	}
	if err := os.Rename(t.path+".new", t.path); err != nil {
		return err
	}
	t.rows = changed
	return nil
}
