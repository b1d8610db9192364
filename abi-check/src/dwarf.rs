//! Reads declarations from DWARF.

// gimli names its constants as the standard does.
#![allow(non_upper_case_globals)]

use std::collections::BTreeMap;

use gimli::{AttributeValue, DwAt, DwTag, EndianSlice, NativeEndian, UnitOffset, constants::*};

use crate::Result;
use crate::debug_files::DebugInformation;
use crate::declarations::{Declarations, Member, Structure, Type};

type Bytes<'a> = EndianSlice<'a, NativeEndian>;

/// A type that Slurm has renamed, and the name that we use for it in every release.
const RENAMED: (&str, &str) = ("gres_epilog_info_t", "gres_prep_t");

/// Adds those whose names are wanted. The first definition of a name stands.
pub fn read(
    information: &DebugInformation,
    is_wanted: &dyn Fn(&str) -> bool,
    found: &mut Declarations,
) -> Result<()> {
    let mut dwarf = borrow(&information.sections);
    dwarf.sup = information
        .shared
        .as_ref()
        .map(|shared| borrow(shared).into());
    let shared = dwarf
        .sup()
        .map(|shared| File::new(shared, None))
        .transpose()?;
    let own = File::new(&dwarf, shared.as_ref())?;
    for file in [Some(&own), shared.as_ref()].into_iter().flatten() {
        for unit in &file.units {
            for entry in Entry::new(
                file,
                unit,
                unit.entries_tree(None)?.root()?.entry().offset(),
            )?
            .children()?
            {
                entry.add_to(found, is_wanted)?;
            }
        }
    }
    Ok(())
}

fn borrow(sections: &gimli::DwarfSections<Vec<u8>>) -> gimli::Dwarf<Bytes<'_>> {
    sections.borrow(|section| Bytes::new(section, NativeEndian))
}

struct File<'a> {
    dwarf: &'a gimli::Dwarf<Bytes<'a>>,
    units: Vec<gimli::Unit<Bytes<'a>>>,
    shared: Option<&'a File<'a>>,
}

impl<'a> File<'a> {
    fn new(dwarf: &'a gimli::Dwarf<Bytes<'a>>, shared: Option<&'a File<'a>>) -> Result<Self> {
        let (mut units, mut headers) = (Vec::new(), dwarf.units());
        while let Some(header) = headers.next()? {
            units.push(dwarf.unit(header)?);
        }
        Ok(Self {
            dwarf,
            units,
            shared,
        })
    }

    fn entry_at(&'a self, offset: gimli::DebugInfoOffset) -> Result<Entry<'a>> {
        for unit in &self.units {
            if let Some(offset) = offset.to_unit_offset(&unit.header) {
                return Entry::new(self, unit, offset);
            }
        }
        Err("a reference leads nowhere".into())
    }
}

#[derive(Clone)]
struct Entry<'a> {
    file: &'a File<'a>,
    unit: &'a gimli::Unit<Bytes<'a>>,
    raw: gimli::DebuggingInformationEntry<Bytes<'a>>,
}

impl<'a> Entry<'a> {
    fn new(
        file: &'a File<'a>,
        unit: &'a gimli::Unit<Bytes<'a>>,
        offset: UnitOffset,
    ) -> Result<Self> {
        let raw = unit.entry(offset)?;
        Ok(Self { file, unit, raw })
    }

    fn children(&self) -> Result<Vec<Self>> {
        let mut tree = self.unit.entries_tree(Some(self.raw.offset()))?;
        let (mut all, mut children) = (Vec::new(), tree.root()?.children());
        while let Some(child) = children.next()? {
            all.push(Self::new(self.file, self.unit, child.entry().offset())?);
        }
        Ok(all)
    }

    fn children_tagged(&self, tag: DwTag) -> Result<Vec<Self>> {
        let mut children = self.children()?;
        children.retain(|child| child.raw.tag() == tag);
        Ok(children)
    }

    fn number(&self, attribute: DwAt) -> Option<u64> {
        self.raw.attr(attribute)?.udata_value()
    }

    fn name(&self) -> Result<Option<&'a str>> {
        let Some(value) = self.raw.attr_value(DW_AT_name) else {
            return Ok(None);
        };
        let name = self.file.dwarf.attr_string(self.unit, value)?.to_string()?;
        Ok(Some(if name == RENAMED.0 { RENAMED.1 } else { name }))
    }

    /// The entry of its type. `None` for `void`.
    fn target(&self) -> Result<Option<Self>> {
        let entry = match (self.raw.attr_value(DW_AT_type), self.file.shared) {
            (None, _) => return Ok(None),
            (Some(AttributeValue::UnitRef(offset)), _) => Self::new(self.file, self.unit, offset),
            (Some(AttributeValue::DebugInfoRef(offset)), _) => self.file.entry_at(offset),
            (Some(AttributeValue::DebugInfoRefSup(offset)), Some(shared)) => {
                shared.entry_at(offset)
            }
            _ => Err("its types are in separate units, which we cannot read".into()),
        };
        entry.map(Some)
    }

    fn target_type(&self) -> Result<Type> {
        self.target()?
            .map_or(Ok(Type::Void), |target| target.as_type())
    }

    fn as_type(&self) -> Result<Type> {
        Ok(match self.raw.tag() {
            DW_TAG_base_type => {
                let letter = match self.raw.attr_value(DW_AT_encoding) {
                    Some(AttributeValue::Encoding(DW_ATE_signed | DW_ATE_signed_char)) => "i",
                    Some(AttributeValue::Encoding(DW_ATE_unsigned | DW_ATE_unsigned_char)) => "u",
                    Some(AttributeValue::Encoding(DW_ATE_boolean)) => "bool",
                    _ => "f",
                };
                Type::Number(format!(
                    "{letter}{}",
                    self.number(DW_AT_byte_size).unwrap_or(0) * 8
                ))
            }
            DW_TAG_pointer_type => Type::Pointer(self.target_type()?.into()),
            DW_TAG_array_type => Type::Array(self.target_type()?.into()),
            DW_TAG_structure_type | DW_TAG_union_type => {
                // types.h gives the tag `opaque_x` to Slurm's `struct x`.
                let tag = self
                    .name()?
                    .map(|tag| tag.trim_start_matches("opaque_").to_owned());
                Type::Structure(tag.into_iter().collect())
            }
            DW_TAG_subprogram | DW_TAG_subroutine_type => {
                let mut types = vec![self.target_type()?];
                for parameter in self.children_tagged(DW_TAG_formal_parameter)? {
                    types.push(parameter.target_type()?);
                }
                Type::Function(types)
            }
            DW_TAG_typedef => match self.target_type()? {
                Type::Structure(mut names) => {
                    names.splice(..0, self.name()?.map(String::from));
                    Type::Structure(names)
                }
                other => other,
            },
            // A qualifier, a variable, or an enumeration.
            _ => self.target_type()?,
        })
    }

    /// What a typedef stands for, if that is a structure whose members this unit knows.
    fn as_structure(&self) -> Result<Option<Structure>> {
        match (self.raw.tag(), self.target()?, self.number(DW_AT_byte_size)) {
            (DW_TAG_typedef, Some(target), _) => target.as_structure(),
            (DW_TAG_structure_type, _, Some(size)) => {
                let mut members = BTreeMap::new();
                for member in self.children_tagged(DW_TAG_member)? {
                    // A bit field has no offset in bytes, and so is missing to whoever asks for it.
                    let offset = member.number(DW_AT_data_member_location);
                    if let (Some(name), Some(offset), false) =
                        (member.name()?, offset, member.raw.has_attr(DW_AT_bit_size))
                    {
                        let kind = member.target_type()?;
                        members.insert(name.to_owned(), Member { offset, kind });
                    }
                }
                Ok(Some(Structure { size, members }))
            }
            _ => Ok(None),
        }
    }

    fn add_to(&self, found: &mut Declarations, is_wanted: &dyn Fn(&str) -> bool) -> Result<()> {
        let tag = self.raw.tag();
        if tag == DW_TAG_enumeration_type {
            for enumerator in self.children()? {
                let Some(name) = enumerator.name()?.filter(|name| is_wanted(name)) else {
                    continue;
                };
                // Compilers write only negative values as signed.
                let value = match enumerator.raw.attr_value(DW_AT_const_value) {
                    Some(AttributeValue::Sdata(value)) => value,
                    _ => enumerator.number(DW_AT_const_value).unwrap_or(0) as i64,
                };
                found.constants.entry(name.to_owned()).or_insert(value);
            }
        }
        if !matches!(tag, DW_TAG_typedef | DW_TAG_subprogram | DW_TAG_variable) {
            return Ok(());
        }
        let Some(name) = self.name()?.filter(|name| is_wanted(name)) else {
            return Ok(());
        };
        if tag == DW_TAG_typedef {
            if !found.structures.contains_key(name) {
                found.structures.extend(
                    self.as_structure()?
                        .map(|structure| (name.to_owned(), structure)),
                );
            }
        // A compiler may leave the parameters out of a function that is only declared.
        } else if self.raw.has_attr(DW_AT_external)
            && (tag == DW_TAG_variable || !self.raw.has_attr(DW_AT_declaration))
        {
            found
                .symbols
                .entry(name.to_owned())
                .or_insert(self.as_type()?);
        }
        Ok(())
    }
}
