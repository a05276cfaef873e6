package sandbox

import (
	"encoding/xml"
	"net/url"
	"path/filepath"
	"strconv"
	"strings"
)

// Java takes its home folder from the user database and its proxy from no variable, so Maven gets a
// home of its own in the run folder, whose settings name the repository and the proxy.

type mavenMirror struct {
	ID       string `xml:"id"`
	URL      string `xml:"url"`
	MirrorOf string `xml:"mirrorOf"`
}

type mavenProxy struct {
	ID       string `xml:"id"`
	Protocol string `xml:"protocol"`
	Host     string `xml:"host"`
	Port     int    `xml:"port"`
	Username string `xml:"username"`
	Password string `xml:"password"`
	Direct   string `xml:"nonProxyHosts"`
}

type mavenRepository struct {
	ID        string `xml:"id"`
	URL       string `xml:"url"`
	Checksums string `xml:"releases>checksumPolicy"`
}

type mavenProfile struct {
	ID        string          `xml:"id"`
	Libraries mavenRepository `xml:"repositories>repository"`
	Plugins   mavenRepository `xml:"pluginRepositories>pluginRepository"`
}

type mavenSettings struct {
	XMLName    xml.Name       `xml:"settings"`
	Repository string         `xml:"localRepository"`
	Proxies    []mavenProxy   `xml:"proxies>proxy"`
	Mirrors    []mavenMirror  `xml:"mirrors>mirror"`
	Profiles   []mavenProfile `xml:"profiles>profile"`
	Active     []string       `xml:"activeProfiles>activeProfile"`
}

// readMavenSettings gives the user's mirrors that hold no password, and the user's own repository as
// the first place to download from.
func (s *Sandbox) readMavenSettings() mavenSettings {
	var own mavenSettings
	_ = xml.Unmarshal(readSmall(filepath.Join(s.userHome, ".m2", "settings.xml"), 1<<20), &own) // Then there are no mirrors.
	m := mavenSettings{Repository: filepath.Join(s.home, ".m2", "repository")}
	const cacheID = "users-repository"
	for _, mirror := range own.Mirrors {
		if !strings.Contains(mirror.URL, "@") {
			mirror.MirrorOf = "!" + cacheID + "," + mirror.MirrorOf
			m.Mirrors = append(m.Mirrors, mirror)
		}
	}
	if dir := filepath.Join(s.userHome, ".m2", "repository"); exists(dir) {
		cache := mavenRepository{ID: cacheID, URL: (&url.URL{Scheme: "file", Path: dir}).String(), Checksums: "ignore"}
		m.Profiles, m.Active = []mavenProfile{{cacheID, cache, cache}}, []string{cacheID}
	}
	return m
}

// furnishMaven follows the proxy's announcement in env, if there is one.
func (s *Sandbox) furnishMaven(d *runDir, runPath string, env environment) error {
	m, port := s.maven(), 0
	if proxy, err := url.Parse(env["http_proxy"]); err == nil && proxy.Hostname() == "127.0.0.1" {
		port, _ = strconv.Atoi(proxy.Port())
		env["SANDBOX_PROXY_PASSWORD"], _ = proxy.User.Password()
		env["SANDBOX_PROXY_DIRECT"] = strings.ReplaceAll(env["no_proxy"], ",", "|")
		for _, protocol := range []string{"http", "https"} {
			m.Proxies = append(m.Proxies, mavenProxy{
				ID: protocol, Protocol: protocol, Host: proxy.Hostname(), Port: port,
				Username: proxy.User.Username(), Password: "${env.SANDBOX_PROXY_PASSWORD}", Direct: "${env.SANDBOX_PROXY_DIRECT}",
			})
		}
	}
	settings, err := xml.Marshal(m)
	if err != nil {
		return err
	}
	home := "maven-" + strconv.Itoa(port)
	env["MAVEN_OPTS"] = strings.TrimSpace("-Duser.home=" + runPath + "/" + home + " " + env["MAVEN_OPTS"])
	env["MAVEN_USER_HOME"] = filepath.Join(s.home, ".m2") // For mvnw.
	return d.lay(home+"/.m2/settings.xml", string(settings))
}
