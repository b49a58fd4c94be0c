package plan

import (
	"fmt"

	"github.com/portico-proxy/portico/internal/annotation"
	"github.com/portico-proxy/portico/internal/model"
)

// checkRangeCount closes a Service whose ranges would cost Envoy too much. The
// operator's deny ranges have a higher limit, so that adding some does not close a
// Service with many ports.
func (req *request) checkRangeCount() {
	routes := len(req.listeners) + len(req.serverNames) + len(req.tunnels)
	check := func(key annotation.Key, ranges, limit int) bool {
		if ranges*routes > limit {
			req.Reject(key, fmt.Errorf("the number of ranges times the number of ports and hostnames is %d, and the limit is %d; merge some ranges, or split the Service", ranges*routes, limit))
		}
		return ranges*routes <= limit
	}
	if check(annotation.SourceRanges, len(req.SourceRanges), annotation.MaxFilterChains) &&
		check(annotation.DenyRanges, len(req.SourceRanges)+req.ownDenied, annotation.MaxFilterChains) {
		check(annotation.DenyRanges, len(req.DenyRanges), annotation.MaxDeniedRanges)
	}
}

// warnOfDeniedSources warns of the Service's own source ranges that admit nobody. Those
// that it inherits are mentioned only if none is left.
func warnOfDeniedSources(s *service, o *model.Outcome) {
	req := s.request
	route := model.Route{Denied: req.DenyRanges}
	denied := filter(req.SourceRanges, route.Denies)
	if denied != nil && (!req.Inherited(annotation.SourceRanges) || len(denied) == len(req.SourceRanges)) {
		o.Problems.Warn(model.SettingIgnored, "%s in %s admits nobody, since it is inside a range of %s",
			listOf(denied), req.Settings[annotation.SourceRanges].From, annotation.DenyRanges).At(req.fieldOf(annotation.SourceRanges, annotation.DenyRanges))
	}
}
