package archive

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"io"
	"os"
)

// A Spool is a temporary file that is written once and then read. It is encrypted with a key that
// only this process has, so that an export puts none of an encrypted store's secrets on the disk.
type Spool struct {
	io.Writer
	file  *os.File
	block cipher.Block
}

// NewSpool returns a spool in dir, which must be closed.
func NewSpool(dir string) (*Spool, error) {
	key := make([]byte, 32)
	rand.Read(key)
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, err
	}
	file, err := os.CreateTemp(dir, "export-")
	if err != nil {
		return nil, err
	}
	_ = os.Remove(file.Name()) // Where an open file can be removed, a crash then leaves nothing.
	s := &Spool{file: file, block: block}
	s.Writer = cipher.StreamWriter{S: s.keyStream(), W: file}
	return s, nil
}

// keyStream starts from zero, which is safe since the key encrypts nothing else.
func (s *Spool) keyStream() cipher.Stream { return cipher.NewCTR(s.block, make([]byte, aes.BlockSize)) }

// WriteTo copies all that has been written.
func (s *Spool) WriteTo(w io.Writer) (int64, error) {
	if _, err := s.file.Seek(0, io.SeekStart); err != nil {
		return 0, err
	}
	return io.Copy(w, cipher.StreamReader{S: s.keyStream(), R: s.file})
}

// Close removes the spool.
func (s *Spool) Close() {
	s.file.Close()
	_ = os.Remove(s.file.Name())
}
