//! MIT Kerberos's GSS-API (RFC 2744). The library is loaded at the first Kerberos login, so that
//! Offtake builds and starts without it.

use std::ffi::{c_char, c_int, c_void};
use std::ptr::{null, null_mut};
use std::sync::LazyLock;

use libloading::Library;

use super::{c_text, slice};

const LIBRARY: &str = "libgssapi_krb5.so.2";

const KERBEROS: &[u8] = b"\x2a\x86\x48\x86\xf7\x12\x01\x02\x02";
const PRINCIPAL_NAME: &[u8] = b"\x2a\x86\x48\x86\xf7\x12\x01\x02\x02\x01";
const HOST_BASED_SERVICE: &[u8] = b"\x2a\x86\x48\x86\xf7\x12\x01\x02\x01\x04";
const INITIATE: c_int = 1;
/// The broker proves who it is, too. With sequence numbers and checksums.
const FLAGS: u32 = 2 | 8 | 32;
const CONTINUE_NEEDED: u32 = 1;
const ERROR_BITS: u32 = 0xffff_0000;
const GENERAL_STATUS: c_int = 1;
const MECHANISM_STATUS: c_int = 2;

/// A name, credentials or a context.
type Handle = *mut c_void;

#[repr(C)]
struct Buffer {
    length: usize,
    bytes: *const u8,
}

#[repr(C)]
struct Oid {
    length: u32,
    bytes: *const u8,
}

/// Of OIDs, or of pairs of C strings.
#[repr(C)]
struct Set<Count, Element> {
    count: Count,
    elements: *const Element,
}

impl Buffer {
    const EMPTY: Self = Self {
        length: 0,
        bytes: null(),
    };

    fn of(bytes: &[u8]) -> Self {
        Self {
            length: bytes.len(),
            bytes: bytes.as_ptr(),
        }
    }
}

impl Oid {
    fn of(bytes: &'static [u8]) -> Self {
        Self {
            length: bytes.len() as u32,
            bytes: bytes.as_ptr(),
        }
    }
}

/// Each function takes a place for its minor status first, and returns the major one.
macro_rules! functions {
    ($($name:ident($($argument:ty),*);)*) => {
        pub struct Gssapi {
            $($name: unsafe extern "C" fn(*mut u32, $($argument),*) -> u32,)*
            _library: Library,
        }

        impl Gssapi {
            fn open() -> Result<Self, libloading::Error> {
                // SAFETY: the signatures are those of `gssapi.h` and `gssapi_ext.h`, and the library
                // stays loaded beside them.
                unsafe {
                    let library = Library::new(LIBRARY)?;
                    Ok(Self {
                        $($name: *library.get(stringify!($name).as_bytes())?,)*
                        _library: library,
                    })
                }
            }
        }
    };
}

functions! {
    gss_import_name(*const Buffer, *const Oid, *mut Handle);
    gss_acquire_cred_from(
        Handle, u32, *const Set<usize, Oid>, c_int, *const Set<u32, [*const c_char; 2]>,
        *mut Handle, *mut c_void, *mut u32
    );
    gss_init_sec_context(
        Handle, *mut Handle, Handle, *const Oid, u32, u32, *const c_void, *const Buffer,
        *mut c_void, *mut Buffer, *mut u32, *mut u32
    );
    gss_unwrap(Handle, *const Buffer, *mut Buffer, *mut c_int, *mut u32);
    gss_wrap(Handle, c_int, u32, *const Buffer, *mut c_int, *mut Buffer);
    gss_display_status(u32, c_int, *const Oid, *mut u32, *mut Buffer);
    gss_release_buffer(*mut Buffer);
    gss_release_name(*mut Handle);
    gss_release_cred(*mut Handle);
    gss_delete_sec_context(*mut Handle, *mut Buffer);
}

/// One login's. Its errors are the library's words.
pub struct Context {
    library: &'static Gssapi,
    principal: Handle,
    service: Handle,
    credentials: Handle,
    context: Handle,
}

// SAFETY: the library's objects belong to no thread.
unsafe impl Send for Context {}

impl Gssapi {
    pub fn load() -> Result<&'static Self, String> {
        static LOADED: LazyLock<Result<Gssapi, libloading::Error>> = LazyLock::new(Gssapi::open);
        LOADED.as_ref().map_err(|error| {
            format!(
                "Kerberos needs MIT's library, which cannot be loaded ({error}). Install the \
                 package `libgssapi-krb5-2` or `krb5-libs`"
            )
        })
    }

    /// With a `keytab`, this gets a ticket into `cache` unless a fresh one is there. `service` is
    /// `NAME@HOST`.
    pub fn context(
        &'static self,
        principal: Option<&str>,
        keytab: Option<&str>,
        cache: Option<&str>,
        service: &str,
    ) -> Result<Context, String> {
        let mut it = Context {
            library: self,
            principal: null_mut(),
            service: null_mut(),
            credentials: null_mut(),
            context: null_mut(),
        };
        it.service = self.name(service, HOST_BASED_SERVICE)?;
        if let Some(principal) = principal {
            it.principal = self.name(principal, PRINCIPAL_NAME)?;
        }
        let places = [
            (c"client_keytab", keytab.map(c_text)),
            (c"ccache", cache.map(c_text)),
        ];
        let pairs: Vec<_> = (places.iter())
            .filter_map(|(key, value)| Some([key.as_ptr(), value.as_ref()?.as_ptr()]))
            .collect();
        let store = Set {
            count: pairs.len() as u32,
            elements: pairs.as_ptr(),
        };
        let kerberos = Oid::of(KERBEROS);
        let mechanisms = Set {
            count: 1,
            elements: &kerberos,
        };
        // SAFETY: all that is pointed to outlives the call, and `it` releases the credentials.
        self.call(|minor| unsafe {
            (self.gss_acquire_cred_from)(
                minor,
                it.principal,
                0,
                &mechanisms,
                INITIATE,
                if pairs.is_empty() { null() } else { &store },
                &mut it.credentials,
                null_mut(),
                null_mut(),
            )
        })?;
        Ok(it)
    }

    fn name(&self, text: &str, kind: &'static [u8]) -> Result<Handle, String> {
        let (text, kind, mut name) = (Buffer::of(text.as_bytes()), Oid::of(kind), null_mut());
        // SAFETY: the library copies the text.
        self.call(|minor| unsafe { (self.gss_import_name)(minor, &text, &kind, &mut name) })?;
        Ok(name)
    }

    /// Returns the major status, unless that is an error.
    fn call(&self, function: impl FnOnce(*mut u32) -> u32) -> Result<u32, String> {
        let mut minor = 0;
        let major = function(&mut minor);
        if major & ERROR_BITS == 0 {
            return Ok(major);
        }
        let (status, kind) = match minor {
            0 => (major, GENERAL_STATUS),
            _ => (minor, MECHANISM_STATUS),
        };
        let mut text = Buffer::EMPTY;
        // SAFETY: the library fills the buffer, or leaves it empty.
        let text = unsafe {
            (self.gss_display_status)(&mut minor, status, kind, null(), &mut 0, &mut text);
            self.take(text)
        };
        Err(String::from_utf8_lossy(&text)
            .trim_end_matches('\0')
            .to_owned())
    }

    /// As [`Self::call`], for a function that fills a buffer.
    fn call_for_bytes(
        &self,
        function: impl FnOnce(*mut u32, *mut Buffer) -> u32,
    ) -> Result<(Vec<u8>, u32), String> {
        let mut output = Buffer::EMPTY;
        let status = self.call(|minor| function(minor, &mut output));
        // SAFETY: the library has filled the buffer, or left it empty.
        let bytes = unsafe { self.take(output) };
        Ok((bytes, status?))
    }

    /// # Safety
    /// `buffer` is empty, or the library's.
    unsafe fn take(&self, mut buffer: Buffer) -> Vec<u8> {
        unsafe {
            let bytes = slice(buffer.bytes, buffer.length)
                .unwrap_or_default()
                .to_vec();
            (self.gss_release_buffer)(&mut 0, &mut buffer);
            bytes
        }
    }
}

impl Context {
    /// The next token for the service, and whether the context is now established.
    pub fn step(&mut self, input: &[u8]) -> Result<(Vec<u8>, bool), String> {
        // SAFETY: the handles are live or null, and the input outlives the call.
        let (token, status) = self.library.call_for_bytes(|minor, output| unsafe {
            (self.library.gss_init_sec_context)(
                minor,
                self.credentials,
                &mut self.context,
                self.service,
                &Oid::of(KERBEROS),
                FLAGS,
                0,
                null(),
                &Buffer::of(input),
                null_mut(),
                output,
                null_mut(),
                null_mut(),
            )
        })?;
        Ok((token, status & CONTINUE_NEEDED == 0))
    }

    pub fn unwrap(&mut self, message: &[u8]) -> Result<Vec<u8>, String> {
        let (unwrap, input) = (self.library.gss_unwrap, Buffer::of(message));
        // SAFETY: as in `step`.
        let (bytes, _) = self.library.call_for_bytes(|minor, output| unsafe {
            unwrap(minor, self.context, &input, output, null_mut(), null_mut())
        })?;
        Ok(bytes)
    }

    /// With a checksum, and not encrypted.
    pub fn wrap(&mut self, message: &[u8]) -> Result<Vec<u8>, String> {
        let (wrap, input) = (self.library.gss_wrap, Buffer::of(message));
        // SAFETY: as in `step`.
        let (bytes, _) = self.library.call_for_bytes(|minor, output| unsafe {
            wrap(minor, self.context, 0, 0, &input, null_mut(), output)
        })?;
        Ok(bytes)
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        let library = self.library;
        // SAFETY: each handle is ours, and releasing a null one only returns a status.
        unsafe {
            (library.gss_delete_sec_context)(&mut 0, &mut self.context, null_mut());
            (library.gss_release_cred)(&mut 0, &mut self.credentials);
            (library.gss_release_name)(&mut 0, &mut self.service);
            (library.gss_release_name)(&mut 0, &mut self.principal);
        }
    }
}
