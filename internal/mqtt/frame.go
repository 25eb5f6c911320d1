package mqtt

import "fmt"

// Cut returns the frame at the start of b, which points into b. If b holds
// only part of it, ok is false, and frame.Size is its full size once the header
// is whole. A bad header, or one that claims more than maxPacketBytes, is an
// *Error without waiting for the body.
func Cut(b []byte, maxPacketBytes int) (frame Frame, ok bool, err error) {
	ok, err = frame.cut(b, maxPacketBytes, false)
	return frame, ok, err
}

// cut is Cut into a zero Frame. Working in place spares copies that cost more than the parsing.
func (f *Frame) cut(b []byte, maxPacketBytes int, lenient bool) (ok bool, err error) {
	if len(b) == 0 {
		return false, nil
	}
	f.Type, f.Flags = Type(b[0]>>4), b[0]&0x0F
	if lenient {
		f.mendFlags()
	}
	if !f.validHeader() {
		return false, &Error{MalformedPacket, "MQTT-2.1.3-1", fmt.Sprintf("no packet starts with 0x%02X", b[0])}
	}
	bodyBytes, width := readVarint(b[1:])
	if width < 0 {
		return false, &Error{MalformedPacket, "MQTT-1.5.5-1", f.Type.String() + " has a length of over four bytes"}
	}
	if width == 0 {
		return false, nil
	}
	f.Size = 1 + width + bodyBytes
	if f.Size > maxPacketBytes {
		detail := fmt.Sprintf("%s has %d bytes and the limit is %d", f.Type, f.Size, maxPacketBytes)
		return false, &Error{PacketTooLarge, "MQTT-3.2.2-15", detail}
	}
	if len(b) < f.Size {
		return false, nil
	}
	f.Body = b[1+width : f.Size : f.Size]
	return true, nil
}

// validHeader reports whether the type and flags are right in some version.
func (f *Frame) validHeader() bool {
	switch f.Type {
	case 0:
		return false
	case PUBLISH, CONNECT:
		return true
	case PUBREL, SUBSCRIBE, UNSUBSCRIBE:
		return f.Flags&^flagDup == f.Type.flags()
	}
	return f.Flags == 0
}

// mendFlags clears the flags that mean nothing where they stand.
func (f *Frame) mendFlags() {
	if f.Type != PUBLISH {
		f.Flags = f.Type.flags()
	} else if f.Flags>>qosShift&3 == 0 {
		f.Flags &^= flagDup
	}
}
