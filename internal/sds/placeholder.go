package sds

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"math/big"
	"sync"
	"time"
)

// placeholder is the certificate of a port that has no usable one. Its key is no
// secret: the certificate is self-signed and expired, and comes only with the check
// that admits nobody. It is the same in every process, and its subject tells a
// client what is wrong.
var placeholder = sync.OnceValues(func() (chain, key []byte) {
	private := must(ecdsa.ParseRawPrivateKey(elliptic.P256(), bytes.Repeat([]byte{1}, 32)))
	template := &x509.Certificate{
		SerialNumber: big.NewInt(1),
		Subject:      pkix.Name{CommonName: "Portico has no valid TLS Secret for this Service"},
		NotBefore:    time.Unix(0, 0),
		NotAfter:     time.Unix(1, 0),
	}
	// Without a source of randomness the signature is that of RFC 6979.
	certificate := must(x509.CreateCertificate(nil, template, template, private.Public(), private))
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(private))})
})

// must is for calls whose arguments are constants.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
