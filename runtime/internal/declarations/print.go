package declarations

import "strings"

// A printer writes declarations. What it is given as a string is either fixed or from text.go.
type printer struct {
	out       strings.Builder
	namespace string // of the aliases
	indent    int
}

func (p *printer) write(parts ...string) {
	for _, part := range parts {
		p.out.WriteString(part)
	}
}

func (p *printer) newLine() { p.write("\n", strings.Repeat("  ", p.indent)) }

func (p *printer) openBlock() {
	p.write("{")
	p.indent++
}

func (p *printer) closeBlock() {
	p.indent--
	p.newLine()
	p.write("}")
}

// beginMember starts a line, with its comment above it if it has one.
func (p *printer) beginMember(comment string) {
	p.newLine()
	lines := commentLines(comment)
	switch len(lines) {
	case 0:
		return
	case 1:
		p.write("/** ", lines[0], " */")
	default:
		p.write("/**")
		for _, line := range lines {
			p.newLine()
			p.write(strings.TrimRight(" * "+line, " "))
		}
		p.newLine()
		p.write(" */")
	}
	p.newLine()
}

// declareTool writes the tool's method. A type is nil if the tool has no such schema.
func (p *printer) declareTool(name, comment string, input, output *tsType) {
	p.write("declare var tools: Tools;\ninterface Tools ")
	p.openBlock()
	p.beginMember(comment)
	if input == nil || input == unknownType {
		input = &tsType{kind: object, rest: unknownType}
	}
	p.write(propertyName(name), "(args", optionalMark(!input.needsProperty()), ": ")
	p.writeType(input)
	p.write("): Promise<")
	if output == nil {
		p.write("any")
	} else {
		p.writeType(output)
	}
	p.write(">;")
	p.closeBlock()
	p.newLine()
}

func (p *printer) declareAliases(aliases []*alias) {
	if len(aliases) == 0 {
		return
	}
	p.write("declare namespace ", p.namespace, " ")
	p.openBlock()
	for _, named := range aliases {
		p.beginMember(named.comment)
		p.write("type ", named.name, " = ")
		p.writeType(named.value)
		p.write(";")
	}
	p.closeBlock()
	p.newLine()
}

func optionalMark(optional bool) string {
	if optional {
		return "?"
	}
	return ""
}

func (p *printer) writeType(t *tsType) {
	if p.out.Len() > MaxSize {
		return // The text is of no use any more.
	}
	switch t.kind {
	case atom:
		p.write(t.text)
	case reference:
		p.write(p.namespace, ".", t.alias.name)
	case object:
		p.writeObject(t)
	case array:
		p.writeOperand(t.rest)
		p.write("[]")
	case tuple:
		p.writeTuple(t)
	case union:
		p.writeJoined(t.parts, " | ")
	case intersection:
		p.writeJoined(t.parts, " & ")
	}
}

// writeOperand writes a type so that it binds more tightly than any operator.
func (p *printer) writeOperand(t *tsType) {
	if t.kind != union && t.kind != intersection {
		p.writeType(t)
		return
	}
	p.write("(")
	p.writeType(t)
	p.write(")")
}

func (p *printer) writeJoined(parts []*tsType, operator string) {
	for i, part := range parts {
		if i > 0 {
			p.write(operator)
		}
		p.writeOperand(part)
	}
}

func (p *printer) writeTuple(t *tsType) {
	p.write("[")
	for i, part := range t.parts {
		if i > 0 {
			p.write(", ")
		}
		p.writeOperand(part)
		p.write(optionalMark(i >= t.required))
	}
	if t.rest != nil {
		p.write(", ...")
		p.writeOperand(t.rest)
		p.write("[]")
	}
	p.write("]")
}

func (p *printer) writeObject(t *tsType) {
	if len(t.properties) == 0 {
		rest := t.rest
		if rest == nil {
			rest = neverType
		}
		p.write("{ [key: string]: ")
		p.writeType(rest)
		p.write(" }")
		return
	}
	p.openBlock()
	for _, member := range t.properties {
		p.beginMember(member.comment)
		p.write(propertyName(member.name), optionalMark(member.optional), ": ")
		p.writeType(member.value)
		p.write(";")
	}
	if t.rest != nil {
		p.newLine()
		p.write("[key: string]: unknown;")
	}
	p.closeBlock()
}
