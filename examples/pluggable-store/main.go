// A pluggable state store of the type state.snapshot. It works with Statecar and with daprd.
package main

import (
	"context"
	"log"
	"net"
	"os"
	"path/filepath"
	"sync"
	"time"

	pb "github.com/dapr/dapr/pkg/proto/components/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/reflection"
	"google.golang.org/grpc/status"
)

// server has one table for each Component that has called Init. Statecar makes no bulk calls.
type server struct {
	pb.UnimplementedStateStoreServer
	lock   sync.Mutex
	tables map[string]*table
}

func component(ctx context.Context) string {
	if names := metadata.ValueFromIncomingContext(ctx, "x-component-instance"); len(names) > 0 {
		return names[0]
	}
	return ""
}

func (s *server) withTable(ctx context.Context, use func(*table) error) error {
	s.lock.Lock()
	defer s.lock.Unlock()
	if table := s.tables[component(ctx)]; table != nil {
		return use(table)
	}
	return status.Error(codes.FailedPrecondition, "call Init first")
}

func (s *server) Init(ctx context.Context, request *pb.InitRequest) (*pb.InitResponse, error) {
	path := request.GetMetadata().GetProperties()["filePath"]
	if path == "" {
		return nil, status.Error(codes.InvalidArgument, "add filePath to spec.metadata")
	}
	s.lock.Lock()
	defer s.lock.Unlock()
	table, err := load(path)
	if err == nil {
		s.tables[component(ctx)] = table
	}
	return &pb.InitResponse{}, err
}

func (s *server) Features(context.Context, *pb.FeaturesRequest) (*pb.FeaturesResponse, error) {
	return &pb.FeaturesResponse{Features: []string{"ETAG", "TRANSACTIONAL", "TTL"}}, nil
}

func (s *server) Ping(context.Context, *pb.PingRequest) (*pb.PingResponse, error) {
	return &pb.PingResponse{}, nil
}

func (s *server) Get(ctx context.Context, request *pb.GetRequest) (*pb.GetResponse, error) {
	response := &pb.GetResponse{}
	return response, s.withTable(ctx, func(t *table) error {
		if found := t.rows[request.Key]; found.isLive() {
			response.Data, response.Etag = found.Value, &pb.Etag{Value: found.ETag}
			if !found.Expiry.IsZero() {
				response.Metadata = map[string]string{"ttlExpireTime": found.Expiry.Format(time.RFC3339)}
			}
		}
		return nil
	})
}

func (s *server) Set(ctx context.Context, request *pb.SetRequest) (*pb.SetResponse, error) {
	return &pb.SetResponse{}, s.change(ctx, func(r rows) error { return r.set(request) })
}

func (s *server) Delete(ctx context.Context, request *pb.DeleteRequest) (*pb.DeleteResponse, error) {
	return &pb.DeleteResponse{}, s.change(ctx, func(r rows) error { return r.delete(request) })
}

func (s *server) Transact(ctx context.Context, request *pb.TransactionalStateRequest) (*pb.TransactionalStateResponse, error) {
	return &pb.TransactionalStateResponse{}, s.change(ctx, func(r rows) (err error) {
		for _, operation := range request.Operations {
			if set := operation.GetSet(); set != nil {
				err = r.set(set)
			} else {
				err = r.delete(operation.GetDelete())
			}
			if err != nil {
				break
			}
		}
		return err
	})
}

func (s *server) change(ctx context.Context, edit func(rows) error) error {
	return s.withTable(ctx, func(t *table) error { return t.change(edit) })
}

func main() {
	folder := "/tmp/dapr-components-sockets"
	// Dapr's injector gives a store's container the second spelling.
	for _, name := range []string{"DAPR_COMPONENTS_SOCKETS_FOLDER", "DAPR_COMPONENT_SOCKETS_FOLDER"} {
		if value := os.Getenv(name); value != "" {
			folder = value
		}
	}
	socket := filepath.Join(folder, "snapshot.sock")
	os.MkdirAll(folder, 0o700)
	os.Remove(socket)
	listener, err := net.Listen("unix", socket)
	if err != nil {
		log.Fatal(err)
	}
	// In a pod the sidecar is another user. The folder's own mode says who may get this far.
	if err := os.Chmod(socket, 0o666); err != nil {
		log.Fatal(err)
	}
	store, rpc := &server{tables: map[string]*table{}}, grpc.NewServer(grpc.MaxRecvMsgSize(16<<20))
	pb.RegisterStateStoreServer(rpc, store)
	pb.RegisterTransactionalStateStoreServer(rpc, store)
	reflection.Register(rpc) // only daprd needs it
	log.Fatal(rpc.Serve(listener))
}
