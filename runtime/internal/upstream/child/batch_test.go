package child

import "testing"

func TestBatchCommandLine(t *testing.T) {
	if !isBatchFile(`C:\node\npx.CMD`) || isBatchFile(`C:\node\node.exe`) {
		t.Error("only .cmd and .bat files go through cmd.exe")
	}
	got, err := batchCommandLine([]string{`C:\Program Files\npx.cmd`, "-y", "@scope/server", "", "a&b", `say \"hi"`, `C:\dir\`, "%PATH%"})
	want := `cmd.exe /d /e:on /v:off /s /c ""C:\Program Files\npx.cmd" -y @scope/server "" "a&b" "say \\""hi""" "C:\dir\\" "%%cd:~,%PATH%%cd:~,%""`
	if err != nil || got != want {
		t.Errorf("got  %s, %v\nwant %s", got, err, want)
	}
	if _, err := batchCommandLine([]string{"a.cmd", "one\ntwo"}); err == nil {
		t.Error("accepted a line break, at which cmd.exe would cut the arguments")
	}
}
