package otlptest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"io"
	"log"
	"net"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"
	"time"
)

// Credentials are the PEM files that a client needs.
type Credentials struct {
	// Authority has signed the server's certificate, and the client's.
	Authority        string
	Certificate, Key string
}

// StartTLS is Start with TLS. It also returns a file with the certificate to trust.
func StartTLS(t testing.TB, protocol string) (r *Receiver, certificate string) {
	t.Helper()
	r, credentials := startTLS(t, protocol, tls.NoClientCert)
	return r, credentials.Authority
}

// StartMutualTLS is StartTLS for a receiver that demands a certificate of its clients.
func StartMutualTLS(t testing.TB, protocol string) (*Receiver, Credentials) {
	t.Helper()
	return startTLS(t, protocol, tls.RequireAndVerifyClientCert)
}

func startTLS(t testing.TB, protocol string, auth tls.ClientAuthType) (*Receiver, Credentials) {
	t.Helper()
	authority := issue(t, nil, &x509.Certificate{
		Subject: pkix.Name{CommonName: rand.Text()}, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	})
	own := issue(t, &authority, &x509.Certificate{IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}})
	client := issue(t, &authority, &x509.Certificate{Subject: pkix.Name{CommonName: "client"}})

	r := &Receiver{Protocol: protocol}
	server := httptest.NewUnstartedServer(r.handler(t))
	server.EnableHTTP2 = true
	server.Config.ErrorLog = log.New(io.Discard, "", 0) // Tests fail handshakes on purpose.
	server.TLS = &tls.Config{Certificates: []tls.Certificate{own}, ClientAuth: auth, ClientCAs: x509.NewCertPool()}
	server.TLS.ClientCAs.AddCert(authority.Leaf)
	server.StartTLS()
	t.Cleanup(server.Close)
	r.URL = server.URL

	key, err := x509.MarshalPKCS8PrivateKey(client.PrivateKey)
	check(t, err)
	return r, Credentials{
		Authority:   writePEM(t, "CERTIFICATE", authority.Leaf.Raw),
		Certificate: writePEM(t, "CERTIFICATE", client.Leaf.Raw),
		Key:         writePEM(t, "PRIVATE KEY", key),
	}
}

// issue makes a certificate for a new key. With no issuer it signs itself.
func issue(t testing.TB, issuer *tls.Certificate, template *x509.Certificate) tls.Certificate {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(t, err)
	if issuer == nil {
		issuer = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(24*time.Hour)
	der, err := x509.CreateCertificate(rand.Reader, template, issuer.Leaf, key.Public(), issuer.PrivateKey)
	check(t, err)
	leaf, err := x509.ParseCertificate(der)
	check(t, err)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}
}

func writePEM(t testing.TB, kind string, der []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file.pem")
	check(t, os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600))
	return path
}
