//! Loads and stores of every element type. WGSL has no arrays of bytes, and arrays of `f16` only as a feature.

use placewise_contract::{Access, DType, Slot};

use super::shader::{ArrayOf, Shader, emit};
use super::values;

impl Shader {
    /// The element of an access at a position, which must be a name.
    pub fn load(&mut self, access: &Access, at: &str) -> String {
        if self.is_native_f16(access.dtype) {
            let buffer = self.bind_slot(access.slot, ArrayOf::F16);
            self.operations += 3;
            return self.define(&format!("f32({buffer}[{at}])"));
        }
        let buffer = self.bind_slot(access.slot, ArrayOf::Words);
        self.operations += 4;
        let bits = match access.dtype.size() {
            8 => format!("vec2({buffer}[2u * {at}], {buffer}[2u * {at} + 1u])"),
            4 => format!("{buffer}[{at}]"),
            size => format!(
                "({buffer}[{at} / {0}u] >> ({at} % {0}u * {1}u))",
                4 / size,
                8 * size
            ),
        };
        self.define(&values::from_bits(access.dtype, &bits))
    }

    pub fn load_at(&mut self, access: &Access, coordinates: &[String]) -> String {
        let at = self.position(&access.view, coordinates);
        self.load(access, &at)
    }

    /// A load, converted to `dtype`.
    pub fn load_as(&mut self, access: &Access, at: &str, dtype: DType) -> String {
        let element = self.load(access, at);
        self.cast(&element, access.dtype, dtype)
    }

    /// Four neighbouring elements in one load, converted to a `vec4` of `dtype`. The position is a multiple of 4, and
    /// neither type is wider than 32 bits.
    pub fn load_vec4_as(&mut self, access: &Access, at: &str, dtype: DType) -> String {
        let size = access.dtype.size();
        let array = match size {
            _ if self.is_native_f16(access.dtype) => ArrayOf::Vec4F16,
            4 => ArrayOf::Vec4Words,
            2 => ArrayOf::Vec2Words,
            _ => ArrayOf::Words,
        };
        let buffer = self.bind_slot(access.slot, array);
        let loaded = self.define(&format!("{buffer}[{at} / 4u]"));
        self.operations += 6;
        let elements = [0, 1, 2, 3].map(|index| {
            let bits = match array {
                ArrayOf::Vec4F16 => return self.cast(&format!("f32({loaded}[{index}])"), DType::F32, dtype),
                ArrayOf::Vec4Words => format!("{loaded}[{index}]"),
                ArrayOf::Vec2Words => format!("({loaded}[{}] >> {}u)", index / 2, index % 2 * 16),
                _ => format!("({loaded} >> {}u)", index * 8),
            };
            self.cast(&values::from_bits(access.dtype, &bits), access.dtype, dtype)
        });
        format!("vec4({})", elements.join(", "))
    }

    pub fn store(&mut self, slot: Slot, dtype: DType, at: &str, value: &str) {
        self.operations += 4;
        if self.is_native_f16(dtype) {
            // The value is rounded already, so it does not matter that WGSL lets this conversion round either way.
            return emit!(
                self,
                "{}[{at}] = f16({value});",
                self.bind_slot(slot, ArrayOf::F16)
            );
        }
        let size = dtype.size();
        let buffer = self.bind_slot(
            slot,
            if size < 4 {
                ArrayOf::AtomicWords
            } else {
                ArrayOf::Words
            },
        );
        let bits = self.define(&values::to_bits(dtype, value));
        match size {
            8 => emit!(
                self,
                "{buffer}[2u * {at}] = {bits}.x; {buffer}[2u * {at} + 1u] = {bits}.y;"
            ),
            4 => emit!(self, "{buffer}[{at}] = {bits};"),
            _ => {
                // Other threads own the rest of the word, so only the bits that differ are flipped.
                let word = format!("&{buffer}[{at} / {}u]", 4 / size);
                let mask = (1u32 << (8 * size)) - 1;
                let shift = self.define(&format!("{at} % {}u * {}u", 4 / size, 8 * size));
                emit!(
                    self,
                    "atomicXor({word}, (((atomicLoad({word}) >> {shift}) ^ {bits}) & {mask}u) << {shift});"
                );
                self.operations += 60;
            }
        }
    }
}
