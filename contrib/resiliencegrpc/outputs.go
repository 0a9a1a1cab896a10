package resiliencegrpc

import (
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
)

// callOptions are a caller's options, with those through which gRPC writes back
// set apart. Attempts never see them, since one may outlive the call.
type callOptions struct {
	inputs   []grpc.CallOption
	headers  []*metadata.MD
	trailers []*metadata.MD
	peers    []*peer.Peer
	onFinish []func(error)
}

// outputs are what gRPC wrote back to one attempt.
type outputs struct {
	header, trailer metadata.MD
	peer            peer.Peer
}

func splitOptions(opts []grpc.CallOption) (c callOptions) {
	for _, opt := range opts {
		switch o := opt.(type) {
		case grpc.HeaderCallOption:
			c.headers = append(c.headers, o.HeaderAddr)
		case grpc.TrailerCallOption:
			c.trailers = append(c.trailers, o.TrailerAddr)
		case grpc.PeerCallOption:
			c.peers = append(c.peers, o.PeerAddr)
		case grpc.OnFinishCallOption:
			c.onFinish = append(c.onFinish, o.OnFinish)
		default:
			c.inputs = append(c.inputs, opt)
		}
	}
	return c
}

// into returns the options for an attempt that writes to out.
func (c *callOptions) into(out *outputs) []grpc.CallOption {
	opts := append(make([]grpc.CallOption, 0, len(c.inputs)+4), c.inputs...)
	if len(c.peers) > 0 {
		opts = append(opts, grpc.Peer(&out.peer))
	}
	return append(opts, grpc.Header(&out.header), grpc.Trailer(&out.trailer))
}

// deliver gives the caller the outputs of the chosen attempt.
func (c *callOptions) deliver(out *outputs) {
	for _, md := range c.headers {
		*md = out.header
	}
	for _, md := range c.trailers {
		*md = out.trailer
	}
	for _, p := range c.peers {
		*p = out.peer
	}
}

func (c *callOptions) finish(err error) {
	for _, f := range c.onFinish {
		f(err)
	}
}
