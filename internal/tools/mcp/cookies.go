package mcp

import (
	"net/http"
	"net/http/cookiejar"
	"slices"

	lru "github.com/hashicorp/golang-lru/v2"
)

// maxJars bounds the principals whose cookies one session keeps.
const maxJars = 4096

// cookies holds what one server has set in one session. What it set in answer to a call goes back only with
// calls of the same principal. What it set at the handshake, as a load balancer does, goes with all.
type cookies struct {
	common *cookiejar.Jar
	own    *lru.Cache[string, *cookiejar.Jar]
}

func newJar() *cookiejar.Jar {
	jar, _ := cookiejar.New(nil) // It never fails.
	return jar
}

func newCookies() cookies {
	own, _ := lru.New[string, *cookiejar.Jar](maxJars) // The size is positive.
	return cookies{newJar(), own}
}

func (c cookies) addTo(r *http.Request) {
	var own []*http.Cookie
	if call := callOf(r.Context()); call != nil {
		if jar, ok := c.own.Get(call.Session.Principal); ok {
			own = jar.Cookies(r.URL)
		}
	}
	common := slices.DeleteFunc(c.common.Cookies(r.URL), func(cookie *http.Cookie) bool {
		return slices.ContainsFunc(own, func(newer *http.Cookie) bool { return newer.Name == cookie.Name })
	})
	for _, cookie := range append(common, own...) {
		r.AddCookie(cookie)
	}
}

func (c cookies) keep(r *http.Request, response *http.Response) {
	set, jar := response.Cookies(), c.common
	if len(set) == 0 {
		return
	}
	if call := callOf(r.Context()); call != nil {
		jar = newJar()
		if first, ok, _ := c.own.PeekOrAdd(call.Session.Principal, jar); ok {
			jar = first
		}
	}
	jar.SetCookies(r.URL, set)
}
