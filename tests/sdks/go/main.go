// Runs the commands of ../client.py with Dapr's Go SDK.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"sync"
	"time"

	dapr "github.com/dapr/go-sdk/client"
	"google.golang.org/genproto/googleapis/rpc/code"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

type item struct {
	Key, Value, Etag, TTL string
	FirstWrite            bool
}

type command struct {
	ID, Call, TimeoutMs, PingPort int
	Op, Store, Key, Etag, Query   string
	Owner                         string
	Keys                          []string
	Items                         []item
}

type object = map[string]any

var cancellable, pingingClients sync.Map

func etag(value string) *dapr.ETag {
	if value == "" {
		return nil
	}
	return &dapr.ETag{Value: value}
}

func (i item) forSDK() *dapr.SetStateItem {
	return &dapr.SetStateItem{Key: i.Key, Value: []byte(i.Value), Etag: etag(i.Etag)}
}

func save(ctx context.Context, client dapr.Client, c command) error {
	if len(c.Items) > 1 {
		var items []*dapr.SetStateItem
		for _, each := range c.Items {
			items = append(items, each.forSDK())
		}
		return client.SaveBulkState(ctx, c.Store, items...)
	}
	only := c.Items[0]
	var options []dapr.StateOption
	if only.FirstWrite {
		options = append(options, dapr.WithConcurrency(dapr.StateConcurrencyFirstWrite))
	}
	var meta map[string]string
	if only.TTL != "" {
		meta = map[string]string{"ttlInSeconds": only.TTL}
	}
	return client.SaveStateWithETag(ctx, c.Store, only.Key, []byte(only.Value), only.Etag, meta, options...)
}

func patientSave(ctx context.Context, client dapr.Client, c command) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	cancellable.Store(c.ID, cancel)
	if c.TimeoutMs > 0 {
		ctx, cancel = context.WithTimeout(ctx, time.Duration(c.TimeoutMs)*time.Millisecond)
		defer cancel()
	}
	if c.PingPort > 0 {
		connection, err := grpc.NewClient(
			fmt.Sprintf("127.0.0.1:%d", c.PingPort),
			grpc.WithTransportCredentials(insecure.NewCredentials()),
			grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 10 * time.Second, Timeout: 8 * time.Second}),
		)
		if err != nil {
			return err
		}
		pinging, _ := pingingClients.LoadOrStore(c.PingPort, dapr.NewClientWithConnection(connection))
		client = pinging.(dapr.Client)
		ctx = metadata.AppendToOutgoingContext(ctx, "dapr-api-token", os.Getenv("DAPR_API_TOKEN"))
	}
	return client.SaveState(ctx, c.Store, c.Key, []byte("{}"), nil)
}

func run(ctx context.Context, client dapr.Client, c command) (any, error) {
	switch c.Op {
	case "save":
		return nil, save(ctx, client, c)
	case "get":
		found, err := client.GetState(ctx, c.Store, c.Key, nil)
		if err != nil {
			return nil, err
		}
		return object{"value": string(found.Value), "etag": found.Etag}, nil
	case "getBulk":
		found, err := client.GetBulkState(ctx, c.Store, c.Keys, nil, 1)
		var items []object
		for _, each := range found {
			items = append(items, object{"key": each.Key, "value": string(each.Value), "etag": each.Etag})
		}
		return items, err
	case "transact":
		var operations []*dapr.StateOperation
		for _, each := range c.Items {
			kind := dapr.StateOperationTypeUpsert
			if each.Value == "" {
				kind = dapr.StateOperationTypeDelete
			}
			operations = append(operations, &dapr.StateOperation{Type: kind, Item: each.forSDK()})
		}
		return nil, client.ExecuteStateTransaction(ctx, c.Store, nil, operations)
	case "delete":
		return nil, client.DeleteStateWithETag(ctx, c.Store, c.Key, etag(c.Etag), nil, nil)
	case "query":
		page, err := client.QueryStateAlpha1(ctx, c.Store, c.Query, nil)
		if err != nil {
			return nil, err
		}
		var keys []string
		for _, row := range page.Results {
			keys = append(keys, row.Key)
		}
		return keys, nil
	case "lock":
		reply, err := client.TryLockAlpha1(ctx, c.Store, &dapr.LockRequest{ResourceID: c.Key, LockOwner: c.Owner, ExpiryInSeconds: 600})
		if err != nil {
			return nil, err
		}
		return reply.Success, nil
	case "unlock":
		reply, err := client.UnlockAlpha1(ctx, c.Store, &dapr.UnlockRequest{ResourceID: c.Key, LockOwner: c.Owner})
		if err != nil {
			return nil, err
		}
		return reply.StatusCode, nil
	case "patientSave":
		return nil, patientSave(ctx, client, c)
	case "cancel":
		cancel, _ := cancellable.Load(c.Call)
		cancel.(context.CancelFunc)()
		return nil, nil
	}
	return nil, fmt.Errorf("no operation %q", c.Op)
}

func describe(err error) object {
	failure := status.Convert(err)
	answer := object{"status": code.Code(failure.Code()).String(), "message": failure.Message()}
	for _, detail := range failure.Details() {
		if info, ok := detail.(*errdetails.ErrorInfo); ok {
			answer["reason"] = info.GetReason()
		}
	}
	return answer
}

func main() {
	client, err := dapr.NewClient()
	if err != nil {
		log.Fatal(err)
	}
	commands, answers := json.NewDecoder(os.Stdin), log.New(os.Stdout, "", 0)
	for {
		var c command
		if commands.Decode(&c) != nil {
			return
		}
		go func() {
			result, err := run(context.Background(), client, c)
			answer := object{"result": result}
			if err != nil {
				answer = describe(err)
			}
			answer["id"] = c.ID
			line, _ := json.Marshal(answer)
			answers.Println(string(line))
		}()
	}
}
