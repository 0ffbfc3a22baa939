package main

import (
	"encoding/base64"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/seglog/seglog/log"
)

// keyParser reads the keys that a user names. It takes them as they are, spaces and commas too.
type keyParser struct{ isBase64 bool }

func (k *keyParser) addFlag(c *cobra.Command) {
	c.Flags().BoolVar(&k.isBase64, "key-base64", false, "the keys that you name are in base64, as under key_base64")
}

// parse refuses an empty key unless it is in base64, since it more likely comes from an unset variable.
func (k *keyParser) parse(text string) ([]byte, error) {
	if !k.isBase64 {
		if text == "" {
			return nil, errors.New("the key is empty; if you mean the empty key, add --key-base64")
		}
		return []byte(text), nil
	}
	key, err := base64.StdEncoding.AppendDecode([]byte{}, []byte(text))
	if err != nil {
		return nil, fmt.Errorf("the key %.40q is not base64: %w", text, err)
	}
	return key, nil
}

func (k *keyParser) parseAll(texts []string) (keys [][]byte, err error) {
	for _, text := range texts {
		key, err := k.parse(text)
		if err != nil {
			return nil, err
		}
		keys = append(keys, key)
	}
	return keys, nil
}

// parseOne is for a --key that may be given once. Without one, the key is nil.
func (k *keyParser) parseOne(texts []string) ([]byte, error) {
	switch {
	case len(texts) > 1:
		return nil, errors.New("--key is given twice")
	case len(texts) == 1:
		return k.parse(texts[0])
	case k.isBase64:
		return nil, errors.New("--key-base64 needs --key")
	}
	return nil, nil
}

// parseLines reads a key from each line that is not empty.
func (k *keyParser) parseLines(in io.Reader) (keys [][]byte, err error) {
	lines := newLineReader(in, log.MaxBatchSize, func() {})
	for {
		line, err := lines.next()
		if errors.Is(err, io.EOF) {
			return keys, nil
		} else if err == nil && len(line) == 0 {
			continue
		}
		var key []byte
		if err == nil {
			key, err = k.parse(string(line))
		}
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", lines.number, err)
		}
		keys = append(keys, key)
	}
}
