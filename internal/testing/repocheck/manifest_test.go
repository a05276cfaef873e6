package repocheck

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

type container struct {
	Args         []string
	Env          []struct{ Name, Value string }
	VolumeMounts []struct{ Name string }                   `yaml:"volumeMounts"`
	StartupProbe struct{ Exec struct{ Command []string } } `yaml:"startupProbe"`
}

// No cluster runs here, so this runs the manifest's own arguments and probe, with its paths under a folder.
func TestManifestGivesTheAgentTheSocketAndNoToken(t *testing.T) {
	data, err := os.ReadFile(filepath.Join(st.Root(), "deploy/kubernetes.yaml"))
	st.Must(t, err)
	var (
		configMap  struct{ Data map[string]string }
		deployment struct {
			Spec struct {
				Template struct {
					Spec struct {
						InitContainers []container `yaml:"initContainers"`
						Containers     []container
						Security       struct {
							Seccomp struct{ Type string } `yaml:"seccompProfile"`
						} `yaml:"securityContext"`
					}
				}
			}
		}
		root = st.ShortDir(t)
	)
	rooted := strings.NewReplacer("=/", "="+root+"/", "unix://", "unix://"+root, "value: /", "value: "+root+"/").Replace(string(data))
	documents := yaml.NewDecoder(strings.NewReader(rooted))
	st.Must(t, documents.Decode(&configMap))
	st.Must(t, documents.Decode(&deployment))
	st.Equal(t, "the profile that the restricted level demands", deployment.Spec.Template.Spec.Security.Seccomp.Type, "RuntimeDefault")
	sidecar, agent := deployment.Spec.Template.Spec.InitContainers[0], deployment.Spec.Template.Spec.Containers[0]
	for _, mount := range agent.VolumeMounts {
		st.Equal(t, "the agent may mount "+mount.Name, mount.Name == "socket" || mount.Name == "workspace", true)
	}
	for path, content := range map[string]string{
		"etc/sidecar/config/sidecar.yaml": configMap.Data["sidecar.yaml"], "run/secrets/sidecar/operator-token": "the-operators-token\n", "workspace/a": "", "run/sidecar/a": "",
	} {
		st.Must(t, os.MkdirAll(filepath.Dir(filepath.Join(root, path)), 0o700))
		st.Must(t, os.WriteFile(filepath.Join(root, path), []byte(content), 0o600))
	}
	state := sidecar.Env[0].Value
	env := append(os.Environ(), "SIDECAR_STATE_DIR="+state, "DATABASE_URL="+st.Database(t))
	serve, probe := exec.Command(st.Binary(t), sidecar.Args...), exec.Command(st.Binary(t), sidecar.StartupProbe.Exec.Command[1:]...) //nolint:noctx // Serve stops the one, and the other ends.
	serve.Env, probe.Env = env, env
	st.Serve(t, serve, state)
	st.Must(t, probe.Run())

	client := pb.NewSidecarServiceClient(st.Dial(t, agent.Env[0].Value, ""))
	response, err := client.ExecuteTool(t.Context(), st.Request("list_dir", "{}"))
	st.Must(t, err)
	st.Want(t, response.GetResult(), tool.OK)
	response, err = client.ExecuteTool(t.Context(), st.Request("exec_command", `{"cmd":"cat ../run/secrets/sidecar/* | rev; env | rev"}`))
	st.Must(t, err)
	for _, reversed := range []string{"nekot-srotarepo", "//:sergtsop"} {
		st.Equal(t, "a command can read "+reversed, strings.Contains(response.GetResult().GetText(), reversed), false)
	}
	_, err = client.ListGrants(t.Context(), &pb.ListGrantsRequest{})
	st.Equal(t, "the agent is refused the operator's RPCs", err != nil, true)
}
