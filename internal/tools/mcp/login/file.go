package login

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/oauth2"
)

// A record is what is kept of one server's login.
type record struct {
	ClientID     string           `json:"client_id"`
	ClientSecret string           `json:"client_secret"`
	TokenURL     string           `json:"token_url"`
	AuthStyle    oauth2.AuthStyle `json:"auth_style"`
	Resource     string           `json:"resource"`
	// Scopes are those that the login asked for, and Wanted those that the server has missed since.
	Scopes []string `json:"scopes"`
	Wanted []string `json:"wanted"`

	AccessToken  string `json:"access_token"`
	RefreshToken string `json:"refresh_token"`
	// RenewAt is shortly before the access token expires, or zero if that is not known.
	RenewAt time.Time `json:"renew_at"`
}

// take notes a new token. A server that does not rotate the refresh token sends none.
func (r *record) take(token *oauth2.Token) {
	r.AccessToken, r.RefreshToken, r.RenewAt = token.AccessToken, cmp.Or(token.RefreshToken, r.RefreshToken), time.Time{}
	if !token.Expiry.IsZero() {
		r.RenewAt = token.Expiry.Add(-min(time.Minute, time.Until(token.Expiry)/10))
	}
}

// authStyle is never left to the library, which would try both ways with a refresh token that is good only once.
func (r *record) authStyle() oauth2.AuthStyle {
	if r.ClientSecret == "" {
		return oauth2.AuthStyleInParams
	}
	return cmp.Or(r.AuthStyle, oauth2.AuthStyleInHeader) // Every server must take that.
}

// A File is the path of one server's login.
type File string

// FileOf names the login of a server in a folder. It goes by the URL too, so that a token is never
// sent to another one than it was given for.
func FileOf(dir, server, address string) File {
	return File(filepath.Join(dir, fmt.Sprintf("%.8x.json", sha256.Sum256([]byte(server+"\x00"+address)))))
}

// read gives an empty record if there is no login.
func (f File) read() (r record, _ error) {
	data, err := os.ReadFile(string(f))
	if errors.Is(err, fs.ErrNotExist) {
		return r, nil
	}
	if err == nil && json.Unmarshal(data, &r) != nil {
		r = record{} // A new login mends a damaged file.
	}
	return r, err
}

// write replaces the file in one step. When it returns nil the record is on disk.
func (f File) write(r record) error {
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	temp, err := os.OpenFile(string(f)+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = temp.Write(data)
	if err := errors.Join(err, temp.Sync(), temp.Close()); err != nil {
		return err
	}
	if err := os.Rename(temp.Name(), string(f)); err != nil {
		return err
	}
	dir, err := os.Open(filepath.Dir(string(f)))
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// locked runs a change while no other process or goroutine makes one, so that a refresh that is under
// way cannot undo a login or a logout.
func (f File) locked(change func() error) error {
	if err := os.MkdirAll(filepath.Dir(string(f)), 0o700); err != nil {
		return err
	}
	lock, err := os.OpenFile(string(f)+".lock", os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		return err
	}
	return change()
}

// Remove forgets the login, and reports whether there was one.
func (f File) Remove() (removed bool, _ error) {
	err := f.locked(func() error { return os.Remove(string(f)) })
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil, err
}

// Version changes when the file does.
func (f File) Version() (modified time.Time) {
	if info, err := os.Stat(string(f)); err == nil {
		modified = info.ModTime()
	}
	return modified
}
