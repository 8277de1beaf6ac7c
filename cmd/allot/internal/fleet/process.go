package fleet

import (
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"time"
)

// leaveTime is how long a dismissed child has to leave before it is killed.
const leaveTime = 2 * time.Second

// process is the parent's end of one child.
type process struct {
	cmd     *exec.Cmd
	orders  *gob.Encoder
	replies *gob.Decoder
}

// spawn starts one of a number of children. It is dismissed when ctx ends, and
// the caller must then wait for cmd.
func spawn(ctx context.Context, command []string, nodes int) (*process, error) {
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	// The nodes divide the cores. If each scheduler thought that it had them all,
	// idle threads would spin on time that Redis needs. The last value in Env
	// wins, so the user's own setting still holds.
	share := max(1, runtime.GOMAXPROCS(0)/nodes)
	cmd.Env = append([]string{fmt.Sprintf("GOMAXPROCS=%d", share)}, os.Environ()...)
	cmd.Stderr = os.Stderr
	in, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	out, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	cmd.Cancel, cmd.WaitDelay = in.Close, leaveTime
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	return &process{cmd: cmd, orders: gob.NewEncoder(in), replies: gob.NewDecoder(out)}, nil
}

var errEnded = errors.New("its process ended unexpectedly")

// order sends the child its next message and waits for the status that answers it.
func order[M assignment | time.Time](p *process, message M) error {
	var reply status
	if p.orders.Encode(message) != nil || p.replies.Decode(&reply) != nil {
		return errEnded
	}
	if reply.Failure != "" {
		return errors.New(reply.Failure)
	}
	return nil
}
