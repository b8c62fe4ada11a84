// Dwarf prints the offsets and constants of a Go program's runtime, from its debugging information.
package main

import (
	"debug/dwarf"
	"debug/elf"
	"encoding/json"
	"log"
	"os"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func main() {
	data := must(must(elf.Open(os.Args[1])).DWARF())
	facts := map[string]int64{}
	entries := data.Reader()
	for entry := must(entries.Next()); entry != nil; entry = must(entries.Next()) {
		name, _ := entry.Val(dwarf.AttrName).(string)
		switch entry.Tag {
		case dwarf.TagConstant:
			facts[name], _ = entry.Val(dwarf.AttrConstValue).(int64)
		case dwarf.TagStructType:
			for _, field := range must(data.Type(entry.Offset)).(*dwarf.StructType).Field {
				facts[name+"."+field.Name] = field.ByteOffset
			}
		}
	}
	os.Stdout.Write(must(json.Marshal(facts)))
}
