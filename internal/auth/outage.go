package auth

import (
	"log/slog"
	"sync/atomic"
)

// outage logs one line when a dependency starts to fail, and one when it is back.
type outage struct{ failing atomic.Bool }

func (o *outage) note(log *slog.Logger, dependency string, err error) {
	wasFailing := o.failing.Swap(err != nil)
	switch {
	case err != nil && !wasFailing:
		log.Error(dependency+" is failing", "error", err)
	case err == nil && wasFailing:
		log.Info(dependency + " is back")
	}
}
