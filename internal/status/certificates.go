package status

import (
	"fmt"
	"time"

	"github.com/portico-proxy/portico/internal/model"
)

// certificateWarnings name a date and not the time that is left, so that each is written once.
func (in Input) certificateWarnings() (warnings []model.Problem) {
	for _, c := range in.Certificates() {
		if in.Now.Before(c.ExpiringFrom()) {
			continue
		}
		format := "%s in the Secret %s expires at %s; renew it"
		if !in.Now.Before(c.NotAfter) {
			format = "%s in the Secret %s expired at %s, so handshakes that verify it fail; renew it"
		}
		message := fmt.Sprintf(format, c.Key, c.Secret, c.NotAfter.UTC().Format(time.RFC3339))
		warnings = append(warnings, model.Problem{Reason: model.CertificateExpiring, Message: message, Warning: true})
	}
	return warnings
}

// recheckCertificates schedules the next change of certificateWarnings.
func (in Input) recheckCertificates(result *Result) {
	for _, c := range in.Certificates() {
		result.recheckAt(c.ExpiringFrom(), in.Now)
		result.recheckAt(c.NotAfter, in.Now)
	}
}
