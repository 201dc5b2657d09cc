package stream

import "strings"

// MaxImageEnvBytes bounds an Image's variables, so that a Welcome fits in a frame.
const MaxImageEnvBytes = 30 << 10

// An Image is what a guest tells a worker of its sandbox's image.
type Image struct {
	Env          []string `msgpack:"env,omitempty"`
	WritableRoot bool     `msgpack:"writable_root,omitempty"`
}

// With a writable root only the guest can know a job's user. These marks stand for the user's name and home in a Program.
// No request can hold a NUL, and no program can be started with one, so a mark is never mistaken and never gets through.
const (
	UserMark = "\x00user"
	HomeMark = "/\x00home"
)

// Fill replaces the marks.
func (p *Program) Fill(user, home string) {
	replacer := strings.NewReplacer(UserMark, user, HomeMark+"/", strings.TrimSuffix(home, "/")+"/", HomeMark, home)
	fill := func(texts []string) {
		for i, text := range texts {
			texts[i] = replacer.Replace(text)
		}
	}
	p.Home = replacer.Replace(p.Home)
	fill(p.Argv)
	fill(p.Env)
	if p.Script != nil {
		fill(p.Script.Parents)
	}
	if p.File != nil {
		p.File.Path, p.File.To = replacer.Replace(p.File.Path), replacer.Replace(p.File.To)
	}
	if p.Repair != nil {
		p.Repair.Home = replacer.Replace(p.Repair.Home)
		fill(p.Repair.Argv)
	}
	if p.Cell != nil {
		for name, value := range p.Cell.Env {
			p.Cell.Env[name] = replacer.Replace(value)
		}
	}
}
