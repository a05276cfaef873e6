package server

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
)

// TLSFiles names the PEM files that secure TCP listeners. The zero value means no TLS.
type TLSFiles struct {
	Cert, Key string
	// ClientCA, if set, admits only clients with a certificate that it signed. They still need a token.
	ClientCA string
}

// config checks the files now, and reads them again for each connection, so that a renewed
// certificate needs no restart.
func (f TLSFiles) config(protocol string) (*tls.Config, error) {
	if f.Cert == "" || f.Key == "" {
		return nil, errors.New("TLS needs both --tls-cert and --tls-key")
	}
	load := func(*tls.ClientHelloInfo) (*tls.Config, error) {
		cert, err := tls.LoadX509KeyPair(f.Cert, f.Key)
		if err != nil {
			return nil, fmt.Errorf("--tls-cert %s with --tls-key %s: %w", f.Cert, f.Key, err)
		}
		config := &tls.Config{Certificates: []tls.Certificate{cert}, NextProtos: []string{protocol}, MinVersion: tls.VersionTLS12}
		if f.ClientCA == "" {
			return config, nil
		}
		pem, err := os.ReadFile(f.ClientCA)
		if err != nil {
			return nil, fmt.Errorf("--tls-client-ca: %w", err)
		}
		if config.ClientAuth, config.ClientCAs = tls.RequireAndVerifyClientCert, x509.NewCertPool(); !config.ClientCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("--tls-client-ca: %s holds no PEM certificate", f.ClientCA)
		}
		return config, nil
	}
	_, err := load(nil)
	return &tls.Config{GetConfigForClient: load, MinVersion: tls.VersionTLS12}, err
}
