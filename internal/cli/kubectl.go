package cli

import (
	"errors"
	"flag"
	"io"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	"k8s.io/client-go/tools/clientcmd"
)

const kubectlFlagsNote = "It also takes kubectl's flags for reaching a cluster, such as --as, --server, --token and --request-timeout."

// KubectlFlags are those of a command of the kubectl plugin.
type KubectlFlags struct {
	*pflag.FlagSet
	// Kubeconfig and Overrides follow the flags once they are parsed.
	Kubeconfig *string
	Overrides  *clientcmd.ConfigOverrides
}

// DeclareKubectl makes a command read its flags as kubectl does, and adds those with
// which kubectl finds a cluster. The command declares its own on the result.
func DeclareKubectl(f *Flags) KubectlFlags {
	set := pflag.NewFlagSet("", pflag.ContinueOnError)
	set.SetOutput(io.Discard)
	f.kubectl = set

	overrides := &clientcmd.ConfigOverrides{}
	names := clientcmd.RecommendedConfigOverrideFlags("")
	names.ClusterOverrideFlags.APIServer.ShortName = "s"
	names.ContextOverrideFlags.Namespace.Description = "The namespace. Without it, the context's."
	names.CurrentContext.Description = "The kubeconfig's context to use."
	clientcmd.BindOverrideFlags(overrides, set, names)
	set.VisitAll(func(fl *pflag.Flag) {
		fl.Hidden = fl.Name != clientcmd.FlagNamespace && fl.Name != clientcmd.FlagContext
	})
	kubeconfig := set.String(clientcmd.RecommendedConfigPathFlag, "", "The kubeconfig `file`. Without it: $KUBECONFIG, then ~/.kube/config.")
	return KubectlFlags{set, kubeconfig, overrides}
}

// Output adds the flag -o.
func (k KubectlFlags) Output(target *Format, formats ...Format) {
	var names []string
	for _, format := range formats {
		names = append(names, string(format))
	}
	k.FuncP("output", "o", "The `format`: "+strings.Join(names, ", ")+".", func(text string) (err error) {
		*target, err = OneOf(formats...)(text)
		return err
	})
}

func parseKubectlStyle(set *pflag.FlagSet, args []string) ([]string, error) {
	err := set.Parse(args)
	if errors.Is(err, pflag.ErrHelp) {
		err = flag.ErrHelp
	}
	return set.Args(), err
}

// commandFirst moves a command in front of the flags that come before it. Only a
// command's own flags tell whether a word is the value of one.
func (p Program) commandFirst(args []string) []string {
	for i, word := range args {
		if cmd, ok := Find(p.Commands, word); ok {
			f := NewFlags()
			cmd.Declare(f)
			if before, err := f.ParseAll(args[:i]); err == nil && len(before) == 0 {
				return slices.Concat([]string{word}, args[:i], args[i+1:])
			}
		}
	}
	return args
}
