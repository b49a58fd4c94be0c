package xds

import (
	"fmt"
	"strings"

	"go.uber.org/zap"
)

// recordRejected records that the client rejected some names for one reason, and
// logs those that have not been logged yet.
func (st *stream) recordRejected(w *watch, names []string, reason string) {
	if w.rejected == nil {
		w.rejected = map[string]string{}
	}
	var newlyRejected []string
	for _, name := range names {
		if i := (id{w.kind, name}); !st.server.logged[i] {
			st.server.logged[i] = true
			newlyRejected = append(newlyRejected, name)
		}
		if before, already := w.rejected[name]; !already || before != reason {
			w.rejected[name], st.client.stale = reason, true
		}
	}
	if len(newlyRejected) > 0 {
		st.server.log.Warn("Envoy rejected a resource; it will be sent again", append(st.logFields(w, newlyRejected), zap.String("reason", reason))...)
	}
}

// recordAccepted records that the client accepted some names, and logs those that
// were rejected and that no client rejects any more.
func (st *stream) recordAccepted(w *watch, names []string) {
	var recovered []string
	for _, name := range names {
		st.clearRejection(w, name)
		if i := (id{w.kind, name}); st.server.logged[i] && !st.server.isRejected(i) {
			delete(st.server.logged, i)
			recovered = append(recovered, name)
		}
	}
	if len(recovered) > 0 {
		st.server.log.Info("Envoy accepted a resource that it had rejected", st.logFields(w, recovered)...)
	}
}

// clearRejection removes the client's rejection of a name, if there is one.
func (st *stream) clearRejection(w *watch, name string) {
	if _, ok := w.rejected[name]; ok {
		delete(w.rejected, name)
		st.client.stale = true
		st.server.forgetIfRemoved(id{w.kind, name})
	}
}

// forgetIfRemoved forgets that a rejection was logged, once its resource is gone and no
// stream rejects it.
func (s *Server) forgetIfRemoved(i id) {
	if s.logged[i] && s.snapshot.entries[i.kind][i.name] == nil && !s.isRejected(i) {
		delete(s.logged, i)
	}
}

func (s *Server) isRejected(i id) bool {
	for st := range s.streams {
		if _, ok := st.watches[i.kind].rejected[i.name]; ok {
			return true
		}
	}
	return false
}

// logFields describes some resources and the client, for a log line.
func (st *stream) logFields(w *watch, names []string) []zap.Field {
	const shown = 10
	list := strings.Join(names[:min(len(names), shown)], ", ")
	if len(names) > shown {
		list += fmt.Sprintf(" and %d more", len(names)-shown)
	}
	return []zap.Field{zap.String(w.kind.String(), list), zap.String("node", st.client.Node), zap.String("address", st.client.Address)}
}
